# The six PointDA-10 scenarios, as [source, target].
scenarios = dict(
    m2s=["modelnet", "shapenet"],
    m2r=["modelnet", "scannet"],
    s2m=["shapenet", "modelnet"],
    s2r=["shapenet", "scannet"],
    r2m=["scannet", "modelnet"],
    r2s=["scannet", "shapenet"],
)
