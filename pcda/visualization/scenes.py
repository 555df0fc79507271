"""Pictures of a scene's objects, rendered with a depth buffer."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from pcda.instances.base import build_leveling_rotation
from pcda.instances.graph import Array
from pcda.instances.result import BACKGROUND, SUPPORT, UNMEASURED, SceneResult
from pcda.visualization.colors import get_part_colors

PICTURE_SIGNATURE = "Drawn by pcda"
PICTURE_WIDTH = 1200
MAX_RENDERED_POINTS = 1_000_000
LEGEND_ROW_HEIGHT = 24
SPECIAL_COLORS = {UNMEASURED: 255, SUPPORT: 205, BACKGROUND: 150}  # gray levels
UNKNOWN_GRAY = 80
PITCH = np.radians(50)
# The rows are the viewer's right, down and forward axes, in z-up coordinates.
VIEW_MATRIX = np.array(
    [[1, 0, 0], [0, -np.sin(PITCH), -np.cos(PITCH)], [0, np.cos(PITCH), -np.sin(PITCH)]]
)


def build_instance_palette(result: SceneResult, classes: Sequence[str] = ()) -> Array:
    """Assign a color to every instance.

    Args:
        result: The scene's objects.
        classes: The class names. If they are given, colors show classes instead of instances.

    Returns:
        RGB colors as uint8, shape `[K, 3]`, to be indexed with `result.instances`.
    """
    count = max((item.instance for item in result.objects), default=0) + len(SPECIAL_COLORS)
    palette = _get_colors(count)
    if classes:
        colors = dict(zip(classes, _get_colors(len(classes)), strict=True))
        for item in result.objects:
            palette[item.instance] = colors.get(item.label or "", UNKNOWN_GRAY)
    for instance, gray in SPECIAL_COLORS.items():
        palette[instance] = gray
    return palette


def _get_colors(count: int) -> Array:
    return (get_part_colors(np.arange(count)) * 255).round().astype(np.uint8)


def render_scene(result: SceneResult, classes: Sequence[str] = ()) -> Image.Image:
    """Draw a depth image as the camera saw it, or a cloud obliquely from above.

    Args:
        result: The scene's objects.
        classes: The class names. If they are given, colors show classes, with a legend.

    Returns:
        The picture.
    """
    if result.scene.image_shape:
        instances = result.instances.reshape(result.scene.image_shape)
        depth = result.scene.organized_points[..., 2]
        depth = depth / (np.median(depth[instances != UNMEASURED]) * 0.02)
    else:
        instances, depth = _rasterize_cloud(result)
    # Darkening a pixel that is behind its neighbors outlines the objects.
    depth = np.where(instances == UNMEASURED, np.inf, depth)
    padded = np.pad(depth, 1, mode="edge")
    nearest = np.minimum.reduce([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, 2:], depth])
    steps = np.subtract(depth, nearest, out=np.zeros(depth.shape), where=np.isfinite(depth))
    colors = build_instance_palette(result, classes)[instances]
    picture = Image.fromarray((colors * (1 - 0.45 * steps.clip(0, 1))[..., None]).astype(np.uint8))
    labels = sorted({item.label for item in result.objects if item.label})
    return _append_legend(picture, labels, classes) if classes and labels else picture


def _rasterize_cloud(result: SceneResult) -> tuple[Array, Array]:
    """Return the instance and the depth of the nearest point in each pixel."""
    stride = len(result.instances) // MAX_RENDERED_POINTS + 1
    instances = result.instances[::stride]
    points = result.scene.points[::stride][instances != UNMEASURED]
    instances = instances[instances != UNMEASURED]
    if not len(points):
        return np.full((1, 1), UNMEASURED), np.zeros((1, 1))
    view = VIEW_MATRIX @ build_leveling_rotation(result.up).T @ (points - points[0]).T
    lower, upper = np.quantile(view[:2, :: len(points) // 20_000 + 1], [0.005, 0.995], axis=1)
    width = int(np.clip(2.5 * np.sqrt(len(points)), 200, PICTURE_WIDTH))
    pixel_size = max((upper - lower).max(), 1e-9) * 1.1 / width
    shape = ((upper - lower)[::-1] / pixel_size + 0.1 * width).astype(int)
    pixels = (view[:2].T - (lower + upper) / 2)[:, ::-1] / pixel_size + shape / 2
    is_visible = ((pixels >= 0) & (pixels < shape - 1)).all(1)
    corners = pixels[is_visible].astype(np.int64) @ [shape[1], 1]
    cells = (corners + np.array([[0], [1], [shape[1]], [shape[1] + 1]])).ravel()  # 2 x 2 splats
    depths = np.tile(view[2, is_visible] / (12 * pixel_size), 4)
    depth_buffer, image = np.full(shape.prod(), np.inf), np.full(shape.prod(), UNMEASURED)
    np.minimum.at(depth_buffer, cells, depths)
    is_nearest = depths == depth_buffer[cells]
    image[cells[is_nearest]] = np.tile(instances[is_visible], 4)[is_nearest]
    return image.reshape(shape), depth_buffer.reshape(shape)


def _append_legend(picture: Image.Image, labels: list[str], classes: Sequence[str]) -> Image.Image:
    colors = dict(zip(classes, _get_colors(len(classes)).tolist(), strict=True))
    column_count = max(picture.width // 160, 1)
    height = picture.height + LEGEND_ROW_HEIGHT * -(-len(labels) // column_count)
    canvas = Image.new("RGB", (picture.width, height), "white")
    canvas.paste(picture)
    draw = ImageDraw.Draw(canvas)
    for index, label in enumerate(labels):
        row, column = divmod(index, column_count)
        x, y = 8 + 160 * column, picture.height + LEGEND_ROW_HEIGHT * row + 4
        draw.rectangle((x, y, x + 14, y + 14), tuple(colors.get(label, [UNKNOWN_GRAY] * 3)))
        draw.text((x + 20, y - 1), " ".join(label.split())[:18], "black", font_size=14)
    return canvas


def encode_picture(picture: Image.Image) -> bytes:
    """Return a PNG file that contains `PICTURE_SIGNATURE`."""
    metadata, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    metadata.add_text("Description", PICTURE_SIGNATURE)
    picture.save(buffer, "png", pnginfo=metadata, compress_level=3)
    return buffer.getvalue()
