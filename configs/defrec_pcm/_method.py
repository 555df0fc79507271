_base_ = "../defrec/_method.py"
_model = dict(objectives=dict(source=dict(type="Mixup")))
_part_model = dict(objectives=dict(source=dict(type="Mixup")))
