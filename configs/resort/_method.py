_base_ = "../rs/_method.py"
_model = dict(objectives=dict(puzzle=dict(domains=["target"], weight=0.6)))
