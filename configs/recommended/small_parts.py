_base_ = ["../source_only/small_parts.py", "_method.py"]
model = _base_._part_model
train_dataloader = _base_._part_loader
default_hooks = _base_._default_hooks
train_dataloader.update(batch_size=16)  # The other methods use 8 clouds of each domain.
