"""Structured, large and unallocated arrays in NumPy and HDF5 files."""

import h5py
import numpy as np
import pytest
from sample_files import (
    POINTS,
    assert_peak_memory_below,
)

from pcda.datasets import HDF5Folder
from pcda.errors import PcdaError
from pcda.io.readers import read_shape


@pytest.mark.parametrize("cloud", [{"points": POINTS}, dict(zip("xyz", POINTS.T, strict=True))])
@assert_peak_memory_below(100e6)
def test_unrelated_arrays_are_not_loaded(cloud, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(cloud)
        file.create_dataset("volume", (500, 500, 500), "f8")
        file.create_dataset("notes", (70,), "S9000000")
    np.savez_compressed(tmp_path / "a.npz", **cloud, volume=np.broadcast_to(0.0, (130, 100_000)))
    for name in "a.h5", "a.npz":
        assert (read_shape(tmp_path / name).points == POINTS).all()


@assert_peak_memory_below(100e6)
def test_unallocated_hdf5_dataset_is_rejected(tmp_path):
    with h5py.File(tmp_path / "train_0.h5", "w") as file:
        file.create_dataset("data", (1, 40_000_000, 3), "f8", chunks=(1, 70, 3))[0, :70] = POINTS
    with pytest.raises(PcdaError, match="declares 960,000,000 bytes"):
        read_shape(tmp_path / "train_0.h5")
    with pytest.raises(PcdaError, match=r"train_0\.h5: .* declares"):
        HDF5Folder(tmp_path, []).entries()


@pytest.mark.parametrize("columns", [None, "x,y,z"])
@pytest.mark.parametrize("array_shape", [(70,), (7, 10)])
def test_records_with_default_field_names_are_positional(array_shape, columns, tmp_path):
    vertices = np.rec.fromarrays(POINTS.T).reshape(array_shape)
    np.save(tmp_path / "a.npy", vertices)
    np.savez(tmp_path / "a.npz", vertices=vertices, uv=np.rec.fromarrays(POINTS.T[:2]))
    for name in "a.npy", "a.npz":
        assert (read_shape(tmp_path / name, columns).points == POINTS).all()


def test_vector_fields_of_records_are_split(tmp_path):
    records = np.zeros(70, [("rgb", "u1", 3), ("xyz", "f8", 3)])
    records["rgb"], records["xyz"] = [1, 2, 3], POINTS
    np.save(tmp_path / "a.npy", records)
    shape = read_shape(tmp_path / "a.npy")
    assert (shape.points == POINTS).all()
    assert (shape.stack_channels(["red", "green", "blue"]) == [1, 2, 3]).all()
