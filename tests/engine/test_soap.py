"""SOAP, against AdamW on a reparameterized problem."""

import copy

import torch

from pcda.engine.soap import SOAP


def build_regression():
    """Return strongly correlated inputs `[64, 6]`, their targets, and a linear layer."""
    torch.manual_seed(0)
    inputs = torch.randn(64, 1) + 0.05 * torch.randn(64, 6)
    return inputs, inputs @ torch.randn(6, 3), torch.nn.Linear(6, 3)


def run_steps(layer, optimizer, inputs, targets, steps):
    for step in steps:
        optimizer.zero_grad()
        (loss := (layer(inputs) - targets).square().mean()).backward()
        optimizer.step()
        if isinstance(optimizer, SOAP):
            optimizer.update_preconditioner(step + 1)
    return loss.item()


def test_steps_equal_adamw_on_inputs_in_the_eigenbasis():
    inputs, targets, layer = build_regression()
    options = {"lr": 0.01, "betas": (0.9, 0.99), "weight_decay": 0.1}
    optimizer = SOAP(layer.parameters(), **options)
    run_steps(layer, optimizer, inputs, targets, range(8))
    basis = optimizer.state[layer.weight]["basis"]
    assert torch.allclose(basis.T @ basis, torch.eye(6), atol=1e-5)
    assert basis.sum(0).abs().max() > 0.99 * 6**0.5  # the direction that all inputs share

    reference = copy.deepcopy(layer)
    reference.weight.data = layer.weight.data @ basis
    reference_optimizer = torch.optim.AdamW(reference.parameters(), **options)
    reference_optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    run_steps(layer, optimizer, inputs, targets, range(8, 15))
    run_steps(reference, reference_optimizer, inputs @ basis, targets, range(8, 15))
    assert torch.allclose(layer.weight @ basis, reference.weight, atol=1e-4)
    assert torch.allclose(layer.bias, reference.bias, atol=1e-4)


def test_correlated_inputs_converge_faster_than_with_adamw():
    losses = []
    for optimizer_class in SOAP, torch.optim.AdamW:
        inputs, targets, layer = build_regression()
        optimizer = optimizer_class(layer.parameters(), lr=0.03, betas=(0.9, 0.95), weight_decay=0)
        losses.append(run_steps(layer, optimizer, inputs, targets, range(200)))
    assert losses[0] < losses[1] / 10


def test_loaded_state_continues_exactly():
    inputs, targets, layer = build_regression()
    optimizer = SOAP(layer.parameters(), fused=True)
    run_steps(layer, optimizer, inputs, targets, range(13))
    resumed_layer = copy.deepcopy(layer)
    resumed_optimizer = SOAP(resumed_layer.parameters(), fused=True)
    resumed_optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    run_steps(layer, optimizer, inputs, targets, range(13, 20))
    run_steps(resumed_layer, resumed_optimizer, inputs, targets, range(13, 20))
    assert torch.equal(layer.weight, resumed_layer.weight)
