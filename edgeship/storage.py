"""Writes files and folders so that a crash cannot leave them half done."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from edgeship.errors import OutputError, UsageError

# `Path` turns s3://bucket into s3:/bucket.
_REMOTE = re.compile(r"[a-z][a-z0-9+.-]+:(/|$)|/vsi[a-z0-9_]+/", re.IGNORECASE)
_scratch_folders: set[Path] = set()


def refuse_overwriting(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuses an output that is one of the inputs, under any name."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    existing = {identity(path): path for path in outputs if path and os.access(path, os.F_OK)}
    if not existing:
        return
    for path in inputs:
        if path and os.access(path, os.F_OK) and identity(path) in existing:
            raise UsageError(f"{path} is an input, and would be written over. Choose another name.")


def require_writable(path: Path, is_folder: bool = False) -> None:
    """Refuses an output that could not be written where it was asked for. Nothing is created."""
    if _REMOTE.match(str(path)):
        name = str(path).replace(":/", "://", 1)
        raise OutputError(
            f"{name} cannot be written: outputs go to local files. Write one, and upload that."
        )
    with writing(path):
        if path.exists() and not (path.is_file() or path.is_dir() or is_folder):
            return  # a pipe or a device
        if path.is_dir() and not is_folder:
            raise OutputError(f"{path} cannot be written: it is a folder.")
        target = path.resolve()
        folders = [target, *target.parents] if is_folder else target.parents
        nearest = next(folder for folder in folders if folder.exists())
        if not nearest.is_dir():
            raise OutputError(f"{path} cannot be written: {nearest} is not a folder.")
        if not os.access(nearest, os.W_OK):
            raise OutputError(f"{path} cannot be written: {nearest} is read-only.")


def write_file(path: Path, content: bytes) -> None:
    """Writes a file atomically: after this, or a crash in it, it is either whole or as it was."""
    require_writable(path)
    with writing(path):
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(content)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_of(target)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)
            sync_folder(target.parent)
        finally:
            draft.unlink(missing_ok=True)


def keep_earlier(path: Path) -> None:
    """Copies a file that is about to be replaced to the first free one of FILE.1, FILE.2 …"""
    with writing(path):
        if path.is_file() and path.stat().st_size:
            names = (Path(f"{path}.{number}") for number in count(1))
            write_file(next(name for name in names if not name.exists()), path.read_bytes())


@contextmanager
def replacing_folder(path: Path, owned: Callable[[Path], set[str]]) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` only if the block succeeds.

    `owned` names the entries that edgeship wrote in an existing folder. Any others are the user's,
    and move over to the new one.
    """
    target = path.resolve()
    if target.exists() and not (target.is_dir() and (owned(target) or not any(target.iterdir()))):
        raise OutputError(f"{path} exists and holds something else. Choose another folder.")
    require_writable(path, is_folder=True)
    draft, old = _draft_of(target), _draft_of(target)
    with writing(path):
        draft.mkdir(parents=True)
    try:
        yield draft
        with writing(path):
            if target.exists():
                ours = owned(target) | {entry.name for entry in draft.iterdir()}
                ignore = lambda folder, _: ours if Path(folder) == target else ()  # noqa: E731
                shutil.copytree(target, draft, symlinks=True, ignore=ignore, dirs_exist_ok=True)
                target.rename(old)
            draft.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields an empty temporary folder, and removes it after the block."""
    from tempfile import mkdtemp

    folder = Path(mkdtemp(prefix="edgeship-"))
    _scratch_folders.add(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _scratch_folders.discard(folder)


def remove_scratch_folders() -> None:
    """Removes all scratch folders, for a process that will end without waiting for its threads."""
    for folder in list(_scratch_folders):
        shutil.rmtree(folder, ignore_errors=True)


def cache_folder(purpose: str) -> Path:
    """Returns a folder under EDGESHIP_CACHE, or else under the user's cache folder.

    Anything in it may be deleted.
    """
    users = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("EDGESHIP_CACHE") or users / "edgeship") / purpose


def sync_folder(folder: Path) -> None:
    """Makes the names in a folder outlast a power cut, where the file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_drafts(folder: Path) -> None:
    """Removes what a killed process left half written, anywhere under the folder."""
    for draft in folder.rglob(".edgeship-*.part"):
        if draft.is_file():
            draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    """Returns a new hidden name beside the path, to write under until the content is whole."""
    return path.with_name(f".edgeship-{os.urandom(6).hex()}.part")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a fault of the system in the block into an error that names the output."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error.strerror or error}.") from error
