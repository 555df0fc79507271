_base_ = "dgcnn_pointsegda_f2m.py"
data = dict(source="mit", target="scape")
