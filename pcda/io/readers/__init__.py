"""Readers for point cloud and mesh files.

Error messages do not contain the file's path. Callers prefix them with `"<path>: "`.
"""

from pathlib import Path

from pcda.errors import PcdaError, require
from pcda.io.readers import arrays, e57, glb, las, meshes, pcd, ply, step, tables, threemf
from pcda.io.readers.names import Columns, normalize_field_name, parse_column_names
from pcda.io.readers.shape import MAX_BYTES, Shape

# Formats whose columns may be unnamed.
TABLE_READERS = {
    **dict.fromkeys(
        [".asc", ".csv", ".pts", ".tsv", ".txt", ".xyz", ".xyzn", ".xyzrgb"], tables.read_table
    ),
    **dict.fromkeys([".h5", ".hdf5"], arrays.read_hdf5),
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
}
LAS_SUFFIXES = (".las", ".laz")
SELF_DESCRIBING_READERS = {
    **dict.fromkeys([".step", ".stp"], step.read_step),
    ".3mf": threemf.read_3mf,
    ".e57": e57.read_e57,
    ".glb": glb.read_glb,
    ".obj": meshes.read_obj,
    ".off": meshes.read_off,
    ".pcd": pcd.read_pcd,
    ".ply": ply.read_ply,
    ".stl": meshes.read_stl,
}
SUFFIXES = sorted([*TABLE_READERS, *LAS_SUFFIXES, *SELF_DESCRIBING_READERS])


def read_shape(path: Path, columns: Columns = None, label: str | int | None = None) -> Shape:
    """Read one point cloud or mesh, in the format that its suffix indicates.

    Args:
        path: The file, whose suffix must be in `SUFFIXES`.
        columns: The column names of a text table or an array, such as `"id,x,y,z,part"`.
            Other formats ignore it.
        label: The field with part labels, if the caller reads any. If it is a LAS file's
            `classification`, the codes 7 and 18 are parts instead of noise.

    Returns:
        The validated shape, with float64 coordinates.

    Raises:
        PcdaError: If the file is missing, invalid, ambiguous or too large.
    """
    suffix, names = path.suffix.lower(), parse_column_names(columns)
    require(path.is_file(), "The file does not exist.")
    require(
        suffix in SUFFIXES,
        f"The suffix {suffix!r} is not supported. Supported suffixes: {' '.join(SUFFIXES)}.",
    )
    size = path.stat().st_size
    require(size, "The file is empty.")
    require(size <= MAX_BYTES, f"The file has {size:,} bytes; the limit is {MAX_BYTES:,}.")
    try:
        if suffix in TABLE_READERS:
            return TABLE_READERS[suffix](path, names).validate()
        if suffix in LAS_SUFFIXES:
            keep_noise = normalize_field_name(str(label)) == "classification"
            return las.read_las(path, keep_noise).validate()
        return SELF_DESCRIBING_READERS[suffix](path).validate()
    except (PcdaError, ImportError):
        raise
    except PermissionError as error:
        raise PcdaError("Permission to read the file was denied.") from error
    except Exception as error:  # parsers raise arbitrary exception types for corrupt input
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise PcdaError(f"The file is not a valid {suffix} file ({cause}).") from error


__all__ = ["SUFFIXES", "TABLE_READERS", "Columns", "Shape", "parse_column_names", "read_shape"]
