# Every segmentation method on the small network. Pass the directories with --pair.
_methods = ["source_only", "rs", "defrec", "defrec_pcm", "glrv", "learnable"]
methods = {name: f"{name}/small_parts" for name in [*_methods, "recommended", "supervised"]}
