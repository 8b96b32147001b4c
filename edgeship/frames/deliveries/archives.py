"""Lists and opens the members of a zip, and of the zips inside it."""

import errno
import lzma
import os
import shutil
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile, gettempdir
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile, ZipInfo

from edgeship.frames.deliveries.names import is_hidden, is_zip

# RuntimeError is for a password, and for a compression that Python lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, BadZipFile, zlib.error, lzma.LZMAError, ValueError)
_DEEPEST_NESTING = 3


class _Zip(NamedTuple):
    """A zip on the disk, or a nested one that the members in `within` lead to."""

    path: Path
    version: tuple[int, ...]
    within: tuple[ZipInfo, ...] = ()


class Member(NamedTuple):
    """One file in a zip."""

    archive: _Zip
    info: ZipInfo

    def open(self) -> IO[bytes]:
        """Opens the member. Reading it to its end checks its CRC."""
        return _open_zip(self.archive).open(self.info)

    def unpack(self, target: IO[bytes]) -> None:
        if self.info.file_size > shutil.disk_usage(gettempdir()).free:
            size = f"{self.info.file_size / 1e9:.3g} GB"
            raise OSError(errno.ENOSPC, f"TMPDIR has no room to unpack its {size}")
        with self.open() as packed:
            shutil.copyfileobj(packed, target, 1 << 20)


def members(path: Path) -> dict[str, Member]:
    """Returns a zip's members by their paths, as if it and each inner zip were folders.

    An inner zip that cannot be read is listed as one member.
    """
    status = path.stat()
    # A child process must not share its parent's file position, so the cache key has the pid.
    return _cached_members(_Zip(path.absolute(), (status.st_size, status.st_ctime_ns, os.getpid())))


@lru_cache(64)
def _cached_members(archive: _Zip) -> dict[str, Member]:
    return _list_members(archive)


@lru_cache(4)
def _open_zip(archive: _Zip) -> ZipFile:
    """Opens a zip. An inner one is unpacked first, as seeking back in it would restart it."""
    if not archive.within:
        return ZipFile(archive.path)
    file = TemporaryFile()  # noqa: SIM115
    Member(archive._replace(within=archive.within[:-1]), archive.within[-1]).unpack(file)
    return ZipFile(file)


def _list_members(archive: _Zip) -> dict[str, Member]:
    by_path: dict[str, Member] = {}
    for info in _open_zip(archive).infolist():
        # Tools write ./a.tif, /a.tif and d\a.tif.
        parts = info.filename.replace("\\", "/").split("/")
        path = PurePosixPath(*(part for part in parts if part != ".."))
        if not (parts[-1] and path.parts):
            continue
        while str(path) in by_path:  # a zip can hold one name twice
            path = path.with_stem(f"{path.stem} (2)")
        if is_zip(path) and not is_hidden(path) and len(archive.within) + 1 < _DEEPEST_NESTING:
            with suppress(*READ_ERRORS):
                inner = _list_members(archive._replace(within=(*archive.within, info)))
                by_path |= {f"{path}/{name}": member for name, member in inner.items()}
                continue
        by_path[str(path)] = Member(archive, info)
    return by_path
