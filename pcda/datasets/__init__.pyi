from .arrays import Arrays
from .dataset import PointCloudDataset
from .domain import Domain, SampleInfo
from .folders import ClassFolder, PartFolder
from .generated import GeneratedShapes
from .hdf5 import HDF5Folder
from .ordered_loader import OrderedLoader
from .scenario import Scenario
from .train_loader import TrainLoader

__all__ = [
    "Arrays",
    "ClassFolder",
    "Domain",
    "GeneratedShapes",
    "HDF5Folder",
    "OrderedLoader",
    "PartFolder",
    "PointCloudDataset",
    "SampleInfo",
    "Scenario",
    "TrainLoader",
]
