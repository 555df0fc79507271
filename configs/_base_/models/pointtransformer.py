# The size of Point-BERT's Transformer.
_base_ = "dgcnn.py"
model = dict(
    encoder=dict(
        _delete_=True,
        type="PointTransformer",
        width=384,
        depth=12,
        num_heads=6,
        num_patches=64,
        patch_size=32,
        patch_widths=[128, 256],
        drop_path=0.1,
    ),
)
