# The paper's schedule, and the settings that the paper does not specify. See docs/methods/glrv.md.
_base_ = "_method.py"
_glrv = dict(
    objectives=dict(squeeze=dict(reduction="mean")),
    phases=dict(scale=dict(statistics=[]), squeeze=dict(statistics=[])),
)
_optim_wrapper = dict(type="PerPhaseOptimWrapper")
_train_cfg = dict(max_epochs=1000, rounds=20)
