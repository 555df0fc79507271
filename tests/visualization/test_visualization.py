"""`pcda inspect`, `pcda show`, `pcda scan`, the report and TensorBoard logging."""

import re
import shlex
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import trimesh
from helpers import LENIENT_VOTE, TINY_OPTIONS, get_error_output, run_training
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pcda.cli import main
from pcda.errors import PcdaError
from pcda.io.readers import read_shape
from pcda.io.writers import write_ply
from pcda.simulation.depth_camera import import_open3d

MARKUP_CLASS_NAME = "<b>$\\x$ & 椅子"
COMMON_SECTIONS = [
    "Verdict",
    "Next step",
    "Scores on the source",
    "Training",
    "Features of both domains",
    "Class distribution",
    "Least confident target objects",
]


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if data.strip():
            self.text.setdefault(self.lasttag, []).append(data)


def test_report_escapes_class_names_and_embeds_images(class_directories, tmp_path):
    data = [
        shutil.copytree(directory, tmp_path / directory.name) for directory in class_directories
    ]
    for directory in data:
        (directory / "chair").rename(directory / MARKUP_CLASS_NAME)
    run_training("glrv/small_folder", data, tmp_path, options={**LENIENT_VOTE, "report": True})
    page = ReportParser(tmp_path / "report.html")
    assert set(page.text["h2"]) == {
        *COMMON_SECTIONS,
        "Scores on your scans",
        "Pseudo labels",
        "Confusion and scores per class",
    }
    assert MARKUP_CLASS_NAME in page.text["td"] and not {"b", "script"} & page.tags
    assert len(page.links) == 7 and all(link.startswith("data:") for link in page.links)


def test_segmentation_report_has_expected_sections(part_directories, tmp_path):
    run_training("source_only/small_parts", part_directories, tmp_path, options={"report": True})
    assert ReportParser(tmp_path / "report.html").text["h2"] == [
        *COMMON_SECTIONS[:2],
        "Scores on your scans",
        *COMMON_SECTIONS[2:],
        "Confusion and scores per class",
    ]


def test_default_config_on_unlabeled_target_writes_report_and_tensorboard_events(
    class_directories, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    scans = shutil.copytree(class_directories[1] / "table/train", tmp_path / "scans")
    visualizer = dict(type="Visualizer", vis_backends=[dict(type="TensorboardVisBackend")])
    options = [
        f"{key}={value}"
        for key, value in {**TINY_OPTIONS, "report": True, "visualizer": visualizer}.items()
    ]
    path_arguments = [
        "--source",
        str(class_directories[0]),
        "--target",
        str(scans),
        "--work-dir",
        str(tmp_path),
    ]
    assert main(["train", *path_arguments, "--cfg-options", *options]) == 0
    output = capsys.readouterr().out
    assert "using recommended/wide_folder." in output
    assert output.index("Wrote the report") < output.index("Results are in")
    page = ReportParser(tmp_path / "report.html")
    assert page.text["p"][0].startswith("The accuracy on your scans is not known")
    assert shlex.split(page.text["pre"][0])[:4] == [
        "pcda",
        "label",
        str(tmp_path / "best.pth"),
        str(scans),
    ]
    extra_sections = {"Corruptions", "Pseudo labels", "Target objects with the highest OOD scores"}
    assert set(ReportParser(tmp_path / "report.html").text["h2"]) == {
        *COMMON_SECTIONS,
        *extra_sections,
    }
    (events,) = tmp_path.rglob("events.out.*")
    assert [
        event.step for event in EventAccumulator(str(events)).Reload().Scalars("loss/source")
    ] == [1, 2, 3, 4]


def test_inspect_prints_counts_and_extents_and_writes_image(class_directories, tmp_path, capsys):
    (tmp_path / "scans/sofa").mkdir(parents=True)
    np.savetxt(tmp_path / "scans/sofa/a.xyz", trimesh.creation.box([100, 200, 4000]).vertices + 1e6)
    path_arguments = [
        "--source",
        class_directories[0],
        "--target",
        tmp_path / "scans",
        "--out",
        tmp_path / "a.png",
    ]
    assert main(["inspect", *map(str, path_arguments), "--target-up", "y"]) == 0
    out = re.sub(" +", " ", capsys.readouterr().out)
    for line in (
        "shelf 10",
        "points 60 60 60",
        "target, y up: 1 clouds",
        "extent in z 4000 4000 4000",
        "such as 'sofa', match no class name",
    ):
        assert line in out
    assert imread(tmp_path / "a.png").std() > 0.02
    (tmp_path / "scans/sofa").rename(tmp_path / "scans/chairs")
    assert "Did you mean 'chair'?" in get_error_output(
        capsys, ["inspect", *path_arguments, "--overwrite"]
    )


def test_show_writes_image_with_point_colors_without_display(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.platform", "linux")
    for name in "DISPLAY", "WAYLAND_DISPLAY":
        monkeypatch.delenv(name, raising=False)
    colors = dict(
        zip(["red", "green", "blue"], np.full((500, 3), [255, 0, 0], np.uint8).T, strict=True)
    )
    write_ply(tmp_path / "a.ply", np.random.default_rng(0).normal(size=(500, 3)), colors)
    assert main(["show", "a.ply"]) == 0
    red, green, _, _ = imread("a.ply.png").T
    assert (red - green > 0.5).sum() > 1000 and (green <= red).all()


def test_simulated_scans_contain_only_camera_facing_surfaces(tmp_path, capsys):
    try:
        import_open3d()
    except PcdaError as error:
        pytest.skip(str(error))
    (tmp_path / "cad/box").mkdir(parents=True)
    trimesh.creation.box([10, 20, 40]).apply_translation([1e6, 0, 0]).export(
        tmp_path / "cad/box/a.off"
    )
    np.save(tmp_path / "cad/box/cloud.npy", np.eye(5, 3))
    command = [
        "scan",
        tmp_path / "cad",
        tmp_path / "scans",
        "--views",
        2,
        "--noise",
        0,
        "--up",
        "y",
    ]
    assert "cloud.npy: The file has no faces" in get_error_output(capsys, command)
    for view in range(2):
        points = read_shape(tmp_path / f"scans/box/a.off.view{view}.ply").points - [1e6, 0, 0]
        is_on_face = np.isclose(points, [[[5, 10, 20]], [[-5, -10, -20]]], atol=1e-3)
        is_visible = is_on_face.mean(1) > 0.01
        assert is_on_face.any((0, 2)).all() and is_visible[0, 1] and not is_visible.all(0).any()
    assert "is not empty" in get_error_output(capsys, command)
