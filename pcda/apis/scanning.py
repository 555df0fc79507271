"""Convert mesh files to simulated depth scans, preserving the directory layout."""

import sys
from pathlib import Path

from tqdm import tqdm

from pcda.errors import PcdaError, require
from pcda.geometry.units import METERS_PER_UNIT, Unit
from pcda.io.discovery import decode_path, find_cloud_files
from pcda.io.readers import read_shape
from pcda.io.writers import write_ply
from pcda.simulation.depth_camera import DepthCamera, import_open3d
from pcda.utils.logging import print_log


def scan_files(
    input_path: Path, output_directory: Path, camera: DepthCamera, unit: Unit | None = None
) -> int:
    """Write one PLY file per mesh and viewpoint. A file that fails is reported and skipped.

    Args:
        input_path: A mesh file, or a directory that is searched recursively.
        output_directory: A new or empty directory.
        camera: The simulated depth camera.
        unit: The length unit of the scans, which cannot declare one. Meshes that declare a unit
            are converted to it. The default is the unit of the first such mesh.

    Returns:
        The number of files that failed.
    """
    require(input_path.exists(), f"The input path {input_path} does not exist.")
    require(
        not output_directory.exists() or not any(output_directory.iterdir()),
        f"The output directory {output_directory} is not empty. Specify a new or empty directory.",
    )
    import_open3d()
    if input_path.is_dir():
        root, files = input_path, find_cloud_files(input_path)
    else:
        root, files = input_path.parent, [input_path]
    require(files, f"{input_path} contains no mesh files.")
    failure_count, meters_per_unit = 0, METERS_PER_UNIT[unit] if unit else None
    for file in tqdm(files, unit="mesh", disable=None):
        relative_path = file.relative_to(root)
        try:
            mesh = read_shape(file)
            meters_per_unit = meters_per_unit or mesh.unit
            scale = mesh.unit / meters_per_unit if mesh.unit and meters_per_unit else 1.0
            scans = camera.render_scans(mesh, decode_path(relative_path.as_posix()))
            for view_index, points in enumerate(scans):
                output_path = output_directory / f"{relative_path}.view{view_index}.ply"
                write_ply(output_path, scale * points, {})
        except PcdaError as error:
            tqdm.write(f"Error: {file}: {error}", sys.stderr)
            failure_count += 1
    scan_count = (len(files) - failure_count) * camera.views
    print_log(f"Wrote {scan_count:,} simulated scans to {output_directory}")
    if meters_per_unit and not unit:
        print_log(
            f"The length unit of the scans is {meters_per_unit:g} m, as the meshes declare. "
            "To choose another, pass --unit."
        )
    return failure_count
