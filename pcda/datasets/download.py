"""Download of a missing benchmark domain."""

import hashlib
import shutil
import tempfile
from pathlib import Path
from zipfile import ZipFile

from filelock import FileLock

from pcda.errors import PcdaError, require
from pcda.utils.logging import print_log

ZIP_SIGNATURE, RAR_SIGNATURE = b"PK\x03\x04", b"Rar!"


def _read_signature(archive: Path) -> bytes:
    with archive.open("rb") as file:
        return file.read(4)


def _download_archive(url: str, archive: Path, temporary_directory: Path) -> None:
    import gdown

    temporary_path = temporary_directory / "archive"
    gdown.download(url, str(temporary_path), use_cookies=False, timeout=60)
    require(
        _read_signature(temporary_path) in (ZIP_SIGNATURE, RAR_SIGNATURE),
        "The response is not a ZIP or RAR archive.",
    )
    temporary_path.replace(archive)


def _extract_archive(archive: Path, output_directory: Path) -> None:
    from rars import RarFile  # It does not depend on an unrar executable.

    print_log(f"Extracting {archive}")
    if _read_signature(archive) == RAR_SIGNATURE:
        RarFile(str(archive)).extractall(str(output_directory))
    else:
        with ZipFile(archive) as content:
            content.extractall(output_directory)


def _find_directory(extracted: Path, name: str) -> Path | None:
    """Return the shallowest directory called `name`. Archives differ in their top levels."""
    matches = [path for path in extracted.glob(f"**/{name}/") if "__MACOSX" not in path.parts]
    return min(matches, key=lambda path: len(path.parts), default=None)


def download_domain(
    url: str, directory: Path, sibling_directories: list[Path], layout: str
) -> None:
    """Download an archive, and extract the directories that are missing.

    Each directory is created atomically, and existing ones are not modified. The archive is deleted
    only after it has been extracted successfully.

    Args:
        url: The URL of a ZIP or RAR archive.
        directory: The directory to create.
        sibling_directories: The directories of the other domains in the archive.
        layout: The expected file layout, for the error message.
    """
    archive = directory.parent / f"download-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(directory.parent / ".download.lock"),
            tempfile.TemporaryDirectory(
                prefix=".download-", dir=directory.parent
            ) as temporary_directory,
        ):
            if directory.exists():
                return
            if not archive.exists():
                print_log(f"{directory} is missing: downloading {url}")
                _download_archive(url, archive, Path(temporary_directory))
            extracted = Path(temporary_directory, "extracted")
            _extract_archive(archive, extracted)
            for path in [directory, *sibling_directories]:
                if not path.exists() and (match := _find_directory(extracted, path.name)):
                    shutil.move(match, path)
            require(directory.exists(), f"The archive has no directory {directory.name!r}.")
            archive.unlink()
    except Exception as error:  # Download and extraction errors have no common base class.
        hint = f"Download {url} yourself"
        if archive.exists():
            hint = (
                f"The download is kept as {archive}. Delete it to fetch {url} again. Or repair it"
            )
        raise PcdaError(
            f"{directory} is missing, and fetching it failed: {str(error).strip()}\n"
            f"{hint} and extract it as {directory / layout}, "
            "or give --data-root the directory that contains the benchmark."
        ) from error
