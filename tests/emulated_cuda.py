"""CPU emulations of CUDA graphs and of a separate device, for tests on machines without a GPU."""

import traceback
from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
HOST_READS = {aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default}
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default}


def map_tensors(function, value):
    """Apply `function` to each tensor in nested sequences. It is much faster than pytree."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([map_tensors(function, item) for item in value])
    return value


class HostReadDetector(TorchDispatchMode):
    """Collects the source location of each operation that would synchronize with a GPU."""

    def __init__(self):
        super().__init__()
        self.locations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        has_mask = operation in INDEXING and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if operation in HOST_READS or has_mask:
            frames = [frame for frame in traceback.extract_stack() if "torch" not in frame.filename]
            self.locations.append(f"{frames[-2].filename}:{frames[-2].lineno}")
        return operation(*args, **(kwargs or {}))


class OperationRecorder(TorchDispatchMode):
    """Records each operation with aliases of its tensors, so that it can be replayed in place."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation not in HOST_READS
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        changes_only_metadata = operation.is_view or torch.Tag.inplace_view in operation.tags
        if operation.namespace == "aten" and not changes_only_metadata:
            self.operations.append((operation, *map_tensors(torch.detach, (args, result)), kwargs))
        return result

    @torch.no_grad()
    def replay_operations(self):
        for operation, args, outputs, kwargs in self.operations:
            results = operation(*args, **kwargs)
            if isinstance(outputs, torch.Tensor):
                outputs.copy_(results)
            elif outputs:
                for output, result in zip(outputs, results, strict=True):
                    if output is not None:
                        output.copy_(result)


class EmulatedGraphRecorder:
    """As in a CUDA graph, a replay runs no Python code, and reuses every address and host value.

    It records ATen operations, so it requires the portable backend.
    """

    device_type = "cpu"

    def warm_up(self, function):
        with HostReadDetector() as detector:
            return function(), detector.locations

    def capture(self, function):
        with OperationRecorder() as recorder:
            pending_results = [result := function()]

        def replay_graph():
            if pending_results:  # Recording has already executed the first replay.
                return pending_results.pop()
            recorder.replay_operations()
            return result

        return replay_graph

    def release_graphs(self):
        pass


class DeviceTensor(torch.Tensor):
    """A tensor that claims to be on the meta device, and keeps its values in a CPU tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host_tensor):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host_tensor.shape, host_tensor.stride(), dtype=host_tensor.dtype, device="meta"
        )
        tensor.host_tensor = host_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise AssertionError("A DeviceTensor is valid only within EmulatedDevice.")


class EmulatedDevice(TorchDispatchMode):
    """Makes the meta device compute values, and reject mixed devices as CUDA does."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, tensors = dict(kwargs or {}), []
        checked_args = args[:1] + args[2:] if operation in INDEXING and args[0].is_meta else args
        map_tensors(tensors.append, checked_args)
        is_on_device = any(tensor.is_meta for tensor in tensors)
        if is_on_device and operation != aten.copy_.default:
            assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), operation
        if kwargs.get("device"):
            is_on_device, kwargs["device"] = kwargs["device"].type == "meta", torch.device("cpu")
        host_args = map_tensors(lambda tensor: getattr(tensor, "host_tensor", tensor), args)
        result = operation(*host_args, **kwargs)
        if operation._schema.is_mutable:
            return args[0]
        return map_tensors(DeviceTensor, result) if is_on_device else result


@contextmanager
def emulate_device():
    """Yield a device that is not the CPU, for code whose control flow depends on values."""
    create_tensor = torch.tensor

    def create_device_tensor(data, device=None, **options):  # The meta device would drop `data`.
        return create_tensor(data, device="cpu", **options).to(device or torch.empty(0).device)

    with mock.patch("torch.tensor", create_device_tensor), EmulatedDevice():
        yield torch.device("meta")
