# The learnable task with GLRV's reliable voting.
_base_ = "small_folder.py"
model = dict(objectives=dict(pseudo=dict(type="SelfTraining", labeller=dict(type="ReliableVote"))))
