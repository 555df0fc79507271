# The base of every config that adapts the checkpoint of `--from` without a source. The network, the
# preprocessing, the augmentation and the metric are inherited from that checkpoint.
_base_ = "runtime.py"
data = dict(source_free=True)
model = dict(objectives=dict())
train_dataloader = dict(batch_size=32)
default_hooks = dict(ood_detector=dict(type="TransferOODDetector"))
