"""Up axes, and the rotations that map them to z."""

from typing import Literal

import numpy as np

# The direction that points up. "any" means arbitrary orientation.
Axis = Literal["x", "y", "z", "-x", "-y", "-z", "any"]
TO_Z_UP = {  # rotation matrices that right-multiply row vectors
    "x": np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]]),
    "y": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "z": np.eye(3),
    "-x": np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]]),
    "-y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "-z": np.diag([1.0, -1, -1]),
    "any": np.eye(3),
}
