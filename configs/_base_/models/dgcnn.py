model = dict(
    type="AdaptationModel",
    encoder=dict(type="DGCNN", widths=[64, 64, 128, 256], global_width=1024, k=20, align=True),
    head=dict(type="GlobalHead", widths=[512, 256], dropout=0.5),
    objectives=dict(source=dict(type="Supervised")),
)
