"""Normalization and interpretation of column and field names."""

import re
from collections.abc import Sequence

from pcda.errors import PcdaError, require
from pcda.geometry.units import METERS_PER_UNIT

Columns = str | Sequence[str] | None  # the value of `--columns`
COLUMNS_HINT = "Name the columns in order with --columns, such as id,x,y,z or x,y,z,part."
PART_FIELD_NAMES = ("part", "parts", "label", "labels", "seg", "segment", "pid")
POINT_ARRAY_NAMES = (
    "points", "xyz", "pos", "coord", "coords", "vertices", "pointcloud", "pc", "data",
)  # fmt: skip
# Affixes that a coordinate's name may have. Any other affix denotes a normal, a velocity, etc.
AXIS_AFFIX_PATTERN = re.compile(
    r"xyz|positions?|points?|coord(?:inate)?s?|koordinate|vertex|location|field|world|global"
    r"|cartesian|axis|pos|loc|pt|p|mm|cm|m|ft|_in$|[\W_]"
)
AXIS_ALIASES = (("x", "easting", "east"), ("y", "northing", "north"), ("z", "elevation", "height"))
UNIT_SUFFIX_PATTERN = re.compile(rf"[\[(_ ]({'|'.join(METERS_PER_UNIT)})[\])]?$")

COLOR_FIELDS, NORMAL_FIELDS = ("red", "green", "blue"), ("nx", "ny", "nz")
FIELD_ALIASES = {  # tried in order if a file lacks the requested field
    **{name: (name[0], f"diffuse_{name}") for name in COLOR_FIELDS},
    **{name: (f"normal_{name[1]}", f"normal{name[1]}") for name in NORMAL_FIELDS},
    "intensity": ("i", "intensities", "reflectance", "reflectivity", "remission"),
}
VECTOR_FIELDS = {  # the component names of arrays of shape [N, 3]
    **dict.fromkeys(["rgb", "color", "colors", "colour", "colours"], COLOR_FIELDS),
    **dict.fromkeys(["normal", "normals"], NORMAL_FIELDS),
}


def normalize_field_name(name: str) -> str:
    """Lowercase a name, and strip its unit, quotes and CloudCompare's `scalar_` prefix.

    Args:
        name: A column or field name, such as `"X [m]"` or `"scalar_Part"`.

    Returns:
        The normalized name, such as `"x"` or `"part"`.
    """
    stripped = re.sub(r"[\[(].*?[\])]", "", name).strip(" \t\"'#/%").lower()
    return stripped.removeprefix("scalar_")


def _strip_axis_affixes(name: str) -> str:
    """Return `"x"` for `"pos_x"` and for ParaView's `"points:0"`."""
    if component := re.fullmatch(r"((?:points|coordinates).*[:_ ])([012])", name):
        name = component[1] + "xyz"[int(component[2])]
    return AXIS_AFFIX_PATTERN.sub("", name)


def find_axes(names: Sequence[str]) -> list[str] | None:
    """Find the coordinate columns by name.

    Args:
        names: Normalized column names.

    Returns:
        The names of the x, y and z columns, or None if one of them is missing.

    Raises:
        PcdaError: If two columns match the same axis.
    """
    stems = [_strip_axis_affixes(name) for name in names]
    matches_by_axis = []
    for aliases in AXIS_ALIASES:
        matches = [name for name in names if name == aliases[0]]
        for alias in aliases:
            if not matches:
                matches = [name for name, stem in zip(names, stems, strict=True) if stem == alias]
        matches_by_axis.append(matches)
    if not all(matches_by_axis):
        return None
    for matches in matches_by_axis:
        require(
            len(matches) == 1,
            f"The columns {' and '.join(map(repr, matches[:2]))} name the same axis. "
            f"{COLUMNS_HINT}",
        )
    return [matches[0] for matches in matches_by_axis]


def find_axis_units(header: Sequence[str]) -> list[float] | None:
    """Find the length units in column names such as `"X [mm]"` or `"z_ft"`.

    Args:
        header: The column names as the file spells them.

    Returns:
        The units of x, y and z in meters, or None unless all three columns have one.
    """
    cells = {normalize_field_name(cell): cell.strip(' "').lower() for cell in header}
    try:
        axes = find_axes(list(cells)) or []
    except PcdaError:  # the ambiguity is reported when the columns are selected
        return None
    units = [match[1] for axis in axes if (match := UNIT_SUFFIX_PATTERN.search(cells[axis]))]
    return [METERS_PER_UNIT[unit] for unit in units] if len(units) == 3 else None


def parse_column_names(columns: Columns) -> list[str]:
    """Parse and validate the `--columns` option.

    Args:
        columns: A comma-separated string or a sequence of names, in which `_` skips a column.

    Returns:
        The normalized names, or an empty list if `columns` is None.
    """
    if not columns:
        return []
    raw_names = columns.split(",") if isinstance(columns, str) else columns
    names = [normalize_field_name(str(name)) or "_" for name in raw_names]
    used_names = [name for name in names if name != "_"]
    require(
        {"x", "y", "z"} <= set(used_names) and len(used_names) == len(set(used_names)),
        f"--columns must name x, y and z, and may repeat only _, but it is {','.join(names)}.",
    )
    return names
