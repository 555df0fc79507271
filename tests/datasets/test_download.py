"""Benchmark downloads from a local HTTP server."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from rars import RarBuilder

from pcda.apis import load_config
from pcda.datasets import Scenario
from pcda.errors import PcdaError
from pcda.registry import call_with_options


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yield the served directory and its URL."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (directory := tmp_path / "served").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield directory, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def build_scenario(config, root, url):
    data = load_config(config, {"data.root": str(root)}).data
    for domain in data.domains.values():
        domain["url"] = url
    return call_with_options(Scenario, data)


def build_rar(files, rar_format="rar50"):
    builder = RarBuilder(rar_format, solid=True)
    for name, data in files.items():
        builder.add_bytes(data, name)
    return builder.to_bytes()


def test_zip_is_downloaded_once_for_all_its_domains(server, class_directories, tmp_path):
    for name, directory in zip(["modelnet", "shapenet"], class_directories, strict=True):
        shutil.copytree(directory, tmp_path / "packed/PointDA_data" / name)
    archive = shutil.make_archive(server[0] / "data", "zip", tmp_path / "packed")
    scenario = build_scenario("glrv/dgcnn_pointda_m2s", tmp_path / "root", f"{server[1]}/data.zip")
    assert len(scenario.load_dataset("source")) == 30
    (server[0] / archive).unlink()
    assert len(scenario.load_dataset("target")) == 42


@pytest.mark.parametrize("rar_format", ["rar29", "rar50"])
def test_pointsegda_is_extracted_from_a_compressed_rar(
    rar_format, server, part_directories, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")  # This hides unrar, 7z and bsdtar.
    files = {
        f"PointSegDAdataset/faust/{file.relative_to(part_directories[0])}": file.read_bytes()
        for file in part_directories[0].rglob("*.npy")
    }
    size = (server[0] / "data.rar").write_bytes(build_rar(files, rar_format))
    assert size < 0.9 * sum(map(len, files.values()))
    scenario = build_scenario(
        "learnable/dgcnn_pointsegda_f2m", tmp_path / "root", f"{server[1]}/data.rar"
    )
    clouds = scenario.load_dataset("source")
    assert (len(clouds), clouds.classes) == (15, ["1", "2", "10"])
    assert all((tmp_path / "root" / name).read_bytes() == data for name, data in files.items())
    assert not list((tmp_path / "root").rglob("download-*"))


def test_archive_is_retained_and_reused_after_failed_extraction(
    server, class_directories, tmp_path
):
    shutil.copytree(class_directories[0], tmp_path / "packed/modelnet")
    served = Path(shutil.make_archive(server[0] / "data", "zip", tmp_path / "packed"))
    archive_bytes = served.read_bytes()
    served.write_bytes(archive_bytes[:-30])
    scenario = build_scenario("glrv/dgcnn_pointda_m2s", tmp_path / "root", f"{server[1]}/data.zip")
    with pytest.raises(PcdaError) as failure:
        scenario.load_dataset("source")
    (retained,) = (tmp_path / "root/PointDA_data").glob("[!.]*")
    assert retained.read_bytes() == archive_bytes[:-30] and f"kept as {retained}" in str(
        failure.value
    )
    served.unlink()
    retained.write_bytes(archive_bytes)
    assert len(scenario.load_dataset("source")) == 30


@pytest.mark.parametrize("content", [None, b"<html>Quota exceeded</html>"])
def test_download_error_contains_the_url_and_the_layout(content, server, tmp_path):
    if content:
        (server[0] / "data.zip").write_bytes(content)
    scenario = build_scenario("glrv/dgcnn_pointda_m2s", tmp_path / "root", f"{server[1]}/data.zip")
    with pytest.raises(PcdaError) as failure:
        scenario.load_dataset("source")
    assert f"Download {server[1]}/data.zip yourself" in str(failure.value)
    assert "PointDA_data/modelnet/<class>/{train,test}/*.npy" in str(failure.value)
    assert not list((tmp_path / "root/PointDA_data").glob("[!.]*"))
