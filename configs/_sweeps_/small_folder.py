# Every classification method on the small network, and the default config.
# Pass the directories with --pair.
_baselines = [
    "source_only",
    "dann",
    "pointdan",
    "rotation",
    "rs",
    "resort",
    "defrec",
    "defrec_pcm",
    "gast",
    "metasets",
]
methods = {name: f"{name}/small_folder" for name in [*_baselines, "glrv", "learnable"]}
methods.update(
    learnable_uncropped=dict(
        config="learnable/small_folder", options={"train_dataloader.source_augment.crop": None}
    ),
    recommended="recommended/small_folder",
    default="recommended/wide_folder",
    supervised="supervised/small_folder",
)
