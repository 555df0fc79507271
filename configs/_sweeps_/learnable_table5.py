# Learnable transformation, Table 5: the transformation used as data augmentation.
_base_ = "_pointda.py"
# Every row uses the paper's 150 epochs, batch size and weight decay.
options = {"train_dataloader.batch_size": 16, "optim_wrapper.optimizer.weight_decay": 5e-4}
methods = {
    "Source only": dict(
        config="source_only/pointnet_pointda_m2s",
        published=dict(m2s=80.2, m2r=43.1, s2m=75.8, s2r=40.7, r2m=63.2, r2s=67.2),
    ),
    "DefRec": dict(
        config="defrec/pointnet_pointda_augment",
        published=dict(m2s=81.0, m2r=44.9, s2m=73.0, s2r=42.2, r2m=61.7, r2s=68.8),
    ),
    "Learnable": dict(
        config="learnable/pointnet_pointda_augment",
        published=dict(m2s=81.2, m2r=43.1, s2m=75.1, s2r=43.2, r2m=66.7, r2s=68.8),
    ),
}
