"""Builders of the input files that the reader tests share."""

import json
import struct
import tracemalloc
from contextlib import contextmanager

import h5py
import laspy
import numpy as np
import pandas as pd
import trimesh
from pypcd4 import Encoding, PointCloud
from trimesh.exchange.gltf import export_glb

from pcda.io.writers import write_ply

ORIGIN = [500_000, 5_400_000, 300]
POINTS = (np.random.default_rng(0).normal(size=(70, 3)) + ORIGIN).round(3)
PARTS = np.arange(70, dtype=np.int32) % 3 + 4
NORMALS = (POINTS - ORIGIN) / np.linalg.norm(POINTS - ORIGIN, axis=1, keepdims=True)
DATA_FRAME = pd.DataFrame(POINTS, columns=list("xyz"))
COLORS = np.random.default_rng(1).integers(256, size=(70, 3))
SPARSE_IDS = np.arange(70) * 3 + np.arange(70) % 2
BOX = trimesh.creation.box([1, 2, 4])


@contextmanager
def assert_peak_memory_below(max_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


def compute_area(shape):
    return trimesh.Trimesh(shape.points, shape.faces, process=False).area


def write_file(directory, name, content):
    """Write `content`, which is text, bytes or a function that takes the path."""
    path = directory / name
    if callable(content):
        content(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_table(directory, suffix, *columns):
    path = directory / f"a{suffix}"
    (np.save if suffix == ".npy" else np.savetxt)(path, np.column_stack(columns))
    return path


def format_rows(pattern, header="", newline="\n", decimal_comma=False):
    """Format each row of `POINTS` with `pattern`, whose fields are x, y, z and the 1-based i."""
    lines = (pattern.format(x=x, y=y, z=z, i=i + 1) for i, (x, y, z) in enumerate(POINTS))
    body = newline.join(lines) + newline
    return header + (body.replace(".", ",") if decimal_comma else body)


def write_las(path):
    header = laspy.LasHeader(point_format=3)
    header.offsets, header.scales = ORIGIN, [0.001] * 3
    scan = laspy.LasData(header)
    scan.x, scan.y, scan.z = POINTS.T
    scan.classification = PARTS
    scan.write(path)


def make_hdf5_writer(**arrays):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_group("scan").update(arrays)

    return write


def make_pcd_writer(encoding):
    columns, types = [PARTS, *POINTS.T], [np.int32] + [np.float64] * 3
    cloud = PointCloud.from_points(columns, ["label", "x", "y", "z"], types)
    return lambda path: cloud.save(path, encoding)


def make_npy_writer(array):
    return lambda path: np.save(path, array)


def write_polygons(path, points, polygons):
    """Write OBJ, OFF or binary PLY. In PLY, the part label of each face is its index."""
    vertices = [" ".join(map(str, point)) for point in points.tolist()]
    if path.suffix == ".obj":
        faces = [" ".join(str(index + 1) for index in polygon) for polygon in polygons]
        path.write_text("\n".join([*(f"v {v}" for v in vertices), *(f"f {f}" for f in faces)]))
    elif path.suffix == ".off":
        faces = [" ".join(map(str, [len(polygon), *polygon])) for polygon in polygons]
        path.write_text("\n".join([f"OFF {len(points)} {len(faces)} 0", *vertices, *faces]))
    else:
        header = (
            f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n"
            "property double x\nproperty double y\nproperty double z\n"
            f"element face {len(polygons)}\nproperty list uchar int vertex_indices\n"
            "property short part\nend_header\n"
        )
        faces = [struct.pack(f"<B{len(p)}ih", len(p), *p, i) for i, p in enumerate(polygons)]
        path.write_bytes(header.encode() + points.astype("<f8").tobytes() + b"".join(faces))
    return path


PLY_HEADER = "ply\nformat ascii 1.0\ncomment made by me\nelement vertex 70\n" + "".join(
    f"property double {name}\n" for name in "zxy"
)
EMPTY_FACE_ELEMENT = "element face 0\nproperty list uchar int vertex_indices\n"
CAMERA_ELEMENT = "element camera 1\nproperty float focal\nend_header\n"
PCD_HEADER = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 70\nHEIGHT 1\n"
CLOUD_FILES = {
    "basic.xyz": format_rows("{x} {y} {z}"),
    "padded.XYZ": format_rows("  {x}   {y}  {z} ", "\n") + "\n\n",
    "no_final_newline.txt": format_rows("{x} {y} {z}").strip(),
    "tabs.txt": format_rows("{x}\t{y}\t{z}\t255\t0\t0", newline="\r\n"),
    "tabs_and_names.tsv": format_rows("a b\t{z}\t\t{x}\t{y}", "my name\tZ\tnote\tX\tY\n"),
    "cr_newlines.txt": format_rows("{x} {y} {z}", newline="\r"),
    "exponents.txt": format_rows("{x:.12e} {y:.12E} {z:+.12e}"),
    "comments.txt": format_rows("{x} {y} {z} # a point", "# 2024 01 02\n// scanner 3\n")
    + "# end\n",
    "title.txt": format_rows("{x} {y} {z}", "Scan of room\n"),
    "commented_header.txt": format_rows("{z} {y} {x}", "# z y x\n"),
    "cloudcompare.asc": format_rows("{x} {y} {z} 1 2 3", "//X Y Z R G B\n70\n"),
    "count.pts": format_rows("{x} {y} {z} -1200 10 20 30", "70\r\n", "\r\n"),
    "two_scans.pts": "30\n"
    + "".join(
        "40\n" * (i == 30) + line
        for i, line in enumerate(format_rows("{x} {y} {z} 7").splitlines(True))
    ),
    "commas.csv": format_rows("{x},{y},{z}"),
    "commas_and_spaces.txt": format_rows("{x}, {y}, {z}, 1"),
    "trailing_commas.csv": format_rows("{x},{y},{z},"),
    "quoted.csv": format_rows('"{y}","{x}","{z}"', '"Y","X","Z"\n'),
    "reordered.csv": format_rows("9,{z},0.5,{y},{x}", "intensity,Z [m],nx,Y [m],X [m]\n"),
    "survey.csv": format_rows("{i},{y},{x},{z},tree", "Point,Northing,Easting,Elevation,Code\n"),
    "numbered.txt": format_rows("{i} {x} {y} {z}"),
    "named_points.csv": format_rows("P{i},{x},{y},{z}"),
    "decimal_commas.csv": format_rows("{x};{y};{z}", "sep=;\nx;y;z\n", "\r\n", decimal_comma=True),
    "decimal_commas.txt": format_rows("{x}\t{y}\t{z}", decimal_comma=True),
    "decimal_commas.xyz": format_rows("{x} {y} {z}", decimal_comma=True),
    "quoted_decimal_commas.csv": format_rows('"{x}"|"{y}"|"{z}"', decimal_comma=True).replace(
        "|", ","
    ),
    "bom.csv": format_rows("{x},{y},{z}").encode("utf-8-sig"),
    "bom_and_header.csv": format_rows("{y};{x};{z}", "y;x;z\n").encode("utf-8-sig"),
    "utf16.txt": format_rows("{x}\t{y}\t{z}", "x\ty\tz\r\n", "\r\n").encode("utf-16"),
    "latin1.csv": format_rows("{x};{y};{z};é", "x;y;z;étiquette\n").encode("latin-1"),
    "pandas.csv": DATA_FRAME.to_csv(),
    "pandas_unnamed.csv": pd.DataFrame(POINTS).to_csv(),
    "pandas_unnamed_no_index.csv": pd.DataFrame(POINTS).to_csv(index=False),
    "r.txt": format_rows('"{i}" {x} {y} {z}', '"x" "y" "z"\n'),
    "windows_nan.xyz": format_rows("-nan(ind) -nan(ind) -nan(ind)\n{x} {y} {z}\n1 2 -1.#IND00"),
    "spreadsheet_errors.csv": format_rows("#N/A,{x},{y},{z}\n1,2,3,#DIV/0!", "ratio,x,y,z\n"),
    "first_cell_missing.tsv": format_rows("{x}\t{y}\t{z}", "NA\t1.5\t2.5\n"),
    "dated_title.txt": format_rows("{x} {y} {z}", "Exported 04 01 2024\n"),
    "origin_above_header.csv": format_rows("{z},{y},{x},7", "Origin,1.5,2.5,3.5\nz,y,x,i\n"),
    "one_quoted_cell.xyz": format_rows('"{x} {y} {z}"'),
    "one_cell.xyz": format_rows("{x} {y} {z};;"),
    "title_cell.csv": format_rows("{x},{y},{z}", "Shelf 3,,\n"),
    "second_column.csv": format_rows(",{x},{y},{z}"),
    "paraview.csv": format_rows(
        "0,0,1,{x},{y},{z}",
        '"Normals:0","Normals:1","Normals:2","Points:0","Points:1","Points:2"\n',
    ),
    "paraview_sheet.csv": format_rows(
        "{i},{x},{y},{z},9", "Point ID,Points_0,Points_1,Points_2,Points_Magnitude\n"
    ),
    "ros.csv": format_rows(
        "{i}000,{x},{y},{z}", "%time,field.point.x,field.point.y,field.point.z\n"
    ),
    "prefixed.txt": format_rows("0 0 1 {z} {y} {x}", "nx ny nz pz py px\n"),
    "suffixed.txt": format_rows("{y} {x} {z}", "Y_Coord X_Coord Z_Coord\n"),
    "spaced_names.txt": format_rows("{x} {y} {z} 1 2", "//X Y Z Point source ID Gps time\n"),
    "r_filtered.txt": format_rows('"{i}3" {x} {y} {z}', '"x" "y" "z"\n'),
    "pandas_filtered.csv": pd.DataFrame(POINTS, index=np.arange(70) ** 2).to_csv(),
    "thousands.csv": format_rows('"{x:,.3f}","{y:,.3f}",{z}'),
    "thousands.tsv": format_rows("{x:,.3f}\t{y:,.3f}\t{z}").replace(",", "\xa0").replace(".", ","),
    "transposed.txt": lambda path: np.savetxt(path, POINTS.T),
    "transposed.csv": pd.DataFrame(POINTS.T).to_csv(),
    "numbered.npy": make_npy_writer(np.column_stack([np.arange(70), POINTS])),
    "declared_float.ply": format_rows(
        "{z} {x} {y}", PLY_HEADER.replace("double", "float") + CAMERA_ELEMENT
    )
    + "1\n",
    "cr_newlines.ply": format_rows("{z} {x} {y}", PLY_HEADER + "end_header\n").replace("\n", "\r"),
    "accent.ply": PLY_HEADER.replace("ascii", "binary_big_endian")
    .replace("me\n", "Zoë\n", 1)
    .encode("latin-1")
    + b"end_header\r\n"
    + POINTS[:, [2, 0, 1]].astype(">f8").tobytes(),
    "version_5.pcd": format_rows("{x}\t{y}\t{z}", "# .PCD v.5\n" + PCD_HEADER + "DATA ascii\n"),
    "padded.pcd": b"FIELDS x y z _ _\nSIZE 8 8 8 4 1\nTYPE F F F U U\nCOUNT 1 1 1 2 0\nPOINTS 70\n"
    b"DATA binary\n" + np.column_stack([POINTS, np.zeros(70)]).tobytes() + bytes(999),
    "bom.obj": format_rows("v {x} {y} {z} 1 0 0").encode("utf-8-sig"),
    "decimal_commas.obj": format_rows("v {x} {y} {z}", decimal_comma=True),
    "with_settings.npz": lambda path: np.savez(path, coord=POINTS, settings=np.array({})),
    "missing_rows.csv": format_rows("{x},{y},{z}\n,,", ",,\n" * 300),
    "missing_rows.xyz": format_rows("{x} {y} {z}\nnan NaN nan\n0 0 0"),
    "ascii.ply": format_rows("{z} {x} {y}", f"{PLY_HEADER}{EMPTY_FACE_ELEMENT}end_header\n"),
    "crlf.ply": format_rows("{z} {x} {y}", PLY_HEADER + "end_header\n").replace("\n", "\r\n"),
    "binary.PLY": lambda path: write_ply(path, POINTS, {"label": PARTS}),
    "ascii.pcd": make_pcd_writer(Encoding.ASCII),
    "binary.pcd": make_pcd_writer(Encoding.BINARY),
    "compressed.pcd": make_pcd_writer(Encoding.BINARY_COMPRESSED),
    "scan.las": write_las,
    "scan.laz": write_las,
    "vertices.obj": format_rows("v {x} {y} {z}"),
    "vertices.off": format_rows("{x} {y} {z}", "OFF\n70 0 0\n"),
    "labeled.npy": make_npy_writer(np.column_stack([POINTS, NORMALS, PARTS])),
    "transposed.npy": make_npy_writer(POINTS.T),
    "batch_of_one.npy": make_npy_writer(POINTS[None]),
    "fortran.npy": make_npy_writer(np.asfortranarray(POINTS.astype(">f8"))),
    "records.npy": make_npy_writer(np.rec.fromarrays(POINTS.T[::-1], names="Z,Y,X")),
    "one.npz": lambda path: np.savez(path, POINTS),
    "named.npz": lambda path: np.savez_compressed(path, normals=-POINTS, points=POINTS, seg=PARTS),
    "axes.npz": lambda path: np.savez(path, **DATA_FRAME),
    "named.h5": make_hdf5_writer(colors=-POINTS, xyz=POINTS, label=PARTS),
    "one.hdf5": make_hdf5_writer(anything=POINTS),
}


VERTEX_LINES = "".join(f"{x} {y} {z}\n" for x in (-0.5, 0.5) for y in (-1, 1) for z in (-2, 2))
QUADS = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
QUAD_LINES = "".join(f"4 {a} {b} {c} {d}\n" for a, b, c, d in QUADS)
STRIP_LINES = "10 0 1 2 3 6 7 4 5 0 1\n9 0 2 4 6 -1 1 5 3 7\n"
MIXED_FACE_LINES = "3 0 1 3\n3 0 3 2\n" + QUAD_LINES.partition("\n")[2]


def build_ply_mesh(face_lines, encoding="ascii", element="face"):
    polygons = [np.array(line.split(), "<i4") for line in face_lines.splitlines()]
    header = (
        f"ply\nformat {encoding} 1.0\nelement vertex 8\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element {element} {len(polygons)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    if encoding == "ascii":
        return header + VERTEX_LINES + face_lines
    faces = b"".join(bytes([polygon[0]]) + polygon[1:].tobytes() for polygon in polygons)
    return header.encode() + np.array(VERTEX_LINES.split(), "<f4").tobytes() + faces


def build_glb(mesh, **overrides):
    """Export `mesh` as GLB, with `overrides` replacing top-level keys of the JSON chunk."""
    content = export_glb(mesh)
    end = 20 + int.from_bytes(content[12:16], "little")
    document = json.dumps({**json.loads(content[20:end]), **overrides}).encode()
    document += b" " * (-len(document) % 4)
    chunks = struct.pack("<I", len(document)) + b"JSON" + document + content[end:]
    return content[:8] + struct.pack("<I", 12 + len(chunks)) + chunks


def write_scaled_glb_nodes(path):
    scene = trimesh.Scene()
    for faces in BOX.faces[:6], BOX.faces[6:]:
        mesh = trimesh.Trimesh(BOX.vertices / 2, faces)
        scene.add_geometry(mesh, transform=np.diag([2.0, 2, 2, 1]))
    scene.export(path)


MESH_FILES = {
    "quads.off": f"OFF\n# a box\n8 6 0\n{VERTEX_LINES}{QUAD_LINES}",
    "modelnet.off": f"OFF8 7 0\n{VERTEX_LINES}{MIXED_FACE_LINES}",
    "groups.obj": "mtllib missing.mtl\n"
    + "".join(f"v {line}\n" for line in VERTEX_LINES.splitlines())
    + "".join(f"g g{a}{b}\nusemtl m{a}\nf {a} {b} {c} {d}\n" for a, b, c, d in QUADS + 1),
    "relative.obj": "".join(
        "".join(f"v {VERTEX_LINES.splitlines()[i]}\n" for i in quad) + "f -4 -3 -2 -1\n"
        for quad in QUADS
    ),
    "irregular_whitespace.obj": "\ufeff"
    + "".join(f"  v\t{line}\r\n" for line in VERTEX_LINES.splitlines())
    + "".join(f"\tf {a}/1/1 {b}//1 \\\r\n{c}/1\t{d} # 1 2\r\n" for a, b, c, d in QUADS + 1),
    "colored.off": "COFF\n8 6 0\n" + (VERTEX_LINES + QUAD_LINES).replace("\n", " 1 2 3 255\n"),
    "padded.stl": b"solid" + BOX.export(file_type="stl")[5:] + b"\r\n",
    "binary.STL": BOX.export(file_type="stl"),
    "ascii.stl": BOX.export(file_type="stl_ascii"),
    "footer.stl": BOX.export(file_type="stl_ascii").replace("endsolid", "end solid") + "\n# a note",
    "triangles.ply": BOX.export(file_type="ply"),
    "quads.ply": build_ply_mesh(QUAD_LINES),
    "mixed.ply": build_ply_mesh(MIXED_FACE_LINES),
    "binary_quads.ply": build_ply_mesh(QUAD_LINES, "binary_little_endian"),
    "binary_mixed.ply": build_ply_mesh(MIXED_FACE_LINES, "binary_little_endian"),
    "strips.ply": build_ply_mesh(STRIP_LINES, element="tristrips"),
    "binary_strips.ply": build_ply_mesh(STRIP_LINES, "binary_little_endian", "tristrips"),
    "exported.3mf": BOX.export(file_type="3mf"),
    "scaled_nodes.glb": write_scaled_glb_nodes,
}
