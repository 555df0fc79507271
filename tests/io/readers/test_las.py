"""LAS and LAZ files."""

import struct

import laspy
import numpy as np
import pyproj
import pytest
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr
from laspy.vlrs.vlrlist import VLRList
from sample_files import (
    ORIGIN,
    POINTS,
    assert_peak_memory_below,
)

from pcda.errors import PcdaError
from pcda.io.readers import read_shape


@pytest.mark.parametrize(
    ("suffix", "field"),
    [
        *(
            (suffix, field)
            for suffix in (".las", ".laz")
            for field in ("start", "records", "count")
        ),
        (".laz", "items"),
        (".laz", "chunks"),
    ],
)
@assert_peak_memory_below(100e6)
def test_corrupt_header_count_is_rejected(suffix, field, tmp_path):
    scan, path = laspy.LasData(laspy.LasHeader(point_format=3)), tmp_path / f"a{suffix}"
    scan.x, scan.y, scan.z = (POINTS - ORIGIN).T
    scan.write(path)
    content = bytearray(path.read_bytes())
    (start,) = struct.unpack_from("<I", content, 96)
    (table,) = struct.unpack_from("<q", content, start)
    offsets = {"start": 96, "records": 100, "count": 107, "items": 313, "chunks": table + 4}
    value = {"count": 49_000_000, "items": 0}.get(field, 2**32 - 2)
    struct.pack_into("<I", content, offsets[field], value)
    path.write_bytes(content)
    with pytest.raises(PcdaError):
        read_shape(path)


US_FOOT = 1200 / 3937
OFFSETS = POINTS - POINTS[0]  # east, north and up, in meters


def write_scan(path, points, scales=(1e-4,) * 3, point_format=6, vlrs=(), evlrs=(), **fields):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = points[0], scales
    header.vlrs.extend(vlrs)
    scan = laspy.LasData(header)
    scan.x, scan.y, scan.z = points.T
    for name, values in fields.items():
        scan[name] = values
    if evlrs:
        scan.evlrs = VLRList(evlrs)
    scan.write(path)
    return path


def build_wkt_record(crs):
    return WktCoordinateSystemVlr(pyproj.CRS(crs).to_wkt())


def build_geotiff_record(keys):
    record = GeoKeyDirectoryVlr()
    record.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in keys.items()]
    record.geo_keys_header.number_of_keys = len(keys)
    return record


def compute_geodetic_points(longitude=8.5, latitude=47.3):
    """Return the longitude, latitude and height of `OFFSETS` from a reference point."""
    east, north, up = OFFSETS.T
    origin = np.full(70, longitude), np.full(70, latitude)
    azimuths, distances = np.degrees(np.arctan2(east, north)), np.hypot(east, north)
    longitudes, latitudes, _ = pyproj.Geod(ellps="WGS84").fwd(*origin, azimuths, distances)
    return np.column_stack([longitudes, latitudes, up + 400])


def assert_metric_offsets(shape):
    np.testing.assert_allclose((shape.points - shape.points[0]) * shape.unit, OFFSETS, atol=2e-3)


@pytest.mark.parametrize(("suffix", "point_format"), [(".las", 1), (".las", 6), (".laz", 7)])
def test_withheld_and_noise_points_are_nan(suffix, point_format, tmp_path):
    classes = np.array([7, 18, *[2] * 68])
    withheld = np.arange(70) == 2
    path = tmp_path / f"a{suffix}"
    write_scan(path, POINTS, point_format=point_format, classification=classes, withheld=withheld)
    shape = read_shape(path)
    assert np.isnan(shape.points[:3]).all() and shape.unit is None
    np.testing.assert_allclose(shape.points[3:], POINTS[3:], rtol=0, atol=1e-6)
    labeled = read_shape(path, label="Classification")
    assert np.flatnonzero(np.isnan(labeled.points[:, 0])).tolist() == [2]


def test_majority_class_is_not_noise(tmp_path):
    path = write_scan(tmp_path / "a.las", POINTS, classification=np.array([2] * 9 + [7] * 61))
    assert np.isfinite(read_shape(path).points).all()


@pytest.mark.parametrize(
    ("crs", "horizontal", "vertical"),
    [
        ("EPSG:26915", 1, 1),
        ("EPSG:26915+6360", 1, US_FOOT),
        ("EPSG:2263", US_FOOT, US_FOOT),
        ("EPSG:2263+5703", US_FOOT, 1),
        ({1024: 1, 3072: 26915, 4096: 6360}, 1, US_FOOT),
        ({1024: 1, 3072: 26915, 4096: 5703, 4099: 9002}, 1, 0.3048),
        ({1024: 1, 2048: 4269, 3072: 32767, 3076: 9003, 4099: 9001}, US_FOOT, 1),
    ],
)
def test_height_is_converted_to_the_horizontal_unit(crs, horizontal, vertical, tmp_path):
    record = build_geotiff_record(crs) if isinstance(crs, dict) else build_wkt_record(crs)
    points = OFFSETS / [horizontal, horizontal, vertical] + [500_000, 200_000, 90]
    shape = read_shape(write_scan(tmp_path / "a.las", points, vlrs=[record]))
    assert shape.unit == pytest.approx(horizontal, rel=1e-9)
    np.testing.assert_allclose(shape.points[:, :2], points[:, :2], rtol=0, atol=1e-4)
    assert_metric_offsets(shape)


@pytest.mark.parametrize("declaration", ["wkt", "wkt with feet", "geotiff", "evlr"])
def test_degrees_are_converted_to_local_meters(declaration, tmp_path):
    points = compute_geodetic_points(-151.2, -63.9)
    records = {"evlrs" if declaration == "evlr" else "vlrs": [build_wkt_record("EPSG:4326")]}
    if declaration == "geotiff":
        records["vlrs"] = [build_geotiff_record({1024: 2, 2048: 4326})]
    elif declaration == "wkt with feet":
        records["vlrs"] = [build_wkt_record("EPSG:4269+6360")]
        points[:, 2] /= US_FOOT
    path = write_scan(tmp_path / "a.laz", points, (1e-9, 1e-9, 1e-4), **records)
    assert_metric_offsets(read_shape(path))


@pytest.mark.parametrize("crs", ["EPSG:3857", "EPSG:4978"])
def test_web_mercator_and_geocentric_coordinates_become_local_meters(crs, tmp_path):
    transformer = pyproj.Transformer.from_crs("EPSG:4979", crs, always_xy=True)
    points = np.column_stack(transformer.transform(*compute_geodetic_points().T))
    path = write_scan(tmp_path / "a.las", points, vlrs=[build_wkt_record(crs)])
    assert_metric_offsets(read_shape(path))


def test_degrees_without_a_crs_are_rejected(tmp_path):
    path = write_scan(tmp_path / "a.las", compute_geodetic_points(), (1e-9, 1e-9, 1e-4))
    with pytest.raises(PcdaError, match="longitude and latitude in degrees"):
        read_shape(path)


@pytest.mark.parametrize("points", [POINTS, OFFSETS])
@pytest.mark.parametrize("wkt", ["not WKT", pyproj.CRS("EPSG:4326").to_wkt()], ids=["text", "4326"])
def test_inapplicable_crs_is_ignored(wkt, points, tmp_path):
    path = write_scan(tmp_path / "a.las", points, [1e-3] * 3, vlrs=[WktCoordinateSystemVlr(wkt)])
    shape = read_shape(path)
    np.testing.assert_allclose(shape.points, points, rtol=0, atol=1e-3)
    assert shape.unit is None
