"""The members of a zip, and of the zips inside it."""

import errno
import lzma
import os
import shutil
import zlib
from functools import lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile, gettempdir
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile, ZipInfo

from edgeship.frames.deliveries.names import is_hidden, is_zip

# RuntimeError is for a password, and for a compression that Python lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, BadZipFile, zlib.error, lzma.LZMAError, ValueError)
_DEEPEST = 3


class Member(NamedTuple):
    archive: ZipFile
    info: ZipInfo

    def open(self) -> IO[bytes]:
        """Reading it to its end checks its CRC."""
        return self.archive.open(self.info)

    def unpack(self, target: IO[bytes]) -> None:
        if self.info.file_size > shutil.disk_usage(gettempdir()).free:
            size = f"{self.info.file_size / 1e9:.3g} GB"
            raise OSError(errno.ENOSPC, f"TMPDIR has no room to unpack its {size}")
        with self.open() as packed:
            shutil.copyfileobj(packed, target, 1 << 20)


def members(path: Path) -> dict[str, Member]:
    """By their paths, as if each zip were a folder. An unreadable inner zip stays whole."""
    status = path.stat()
    # A child process must not share its parent's place in the file.
    return _members(path.absolute(), (status.st_size, status.st_ctime_ns, os.getpid()))


@lru_cache(2)
def _members(path: Path, _version: object) -> dict[str, Member]:
    return _listed(ZipFile(path), depth=1)


def _listed(archive: ZipFile, depth: int) -> dict[str, Member]:
    found: dict[str, Member] = {}
    for info in archive.infolist():
        # Tools write ./a.tif, /a.tif and d\a.tif.
        parts = info.filename.replace("\\", "/").split("/")
        path = PurePosixPath(*(part for part in parts if part != ".."))
        if not (parts[-1] and path.parts):
            continue
        while str(path) in found:  # a zip can hold one name twice
            path = path.with_stem(f"{path.stem} (2)")
        member = Member(archive, info)
        is_opened = is_zip(path) and not is_hidden(path) and depth < _DEEPEST
        if is_opened and (inner := _inner_zip(member)):
            found |= {f"{path}/{name}": m for name, m in _listed(inner, depth + 1).items()}
        else:
            found[str(path)] = member
    return found


def _inner_zip(member: Member) -> ZipFile | None:
    """Unpacked once, since every step back in a packed stream would start it again."""
    file = TemporaryFile()  # noqa: SIM115
    try:
        member.unpack(file)
        return ZipFile(file)
    except READ_ERRORS:
        file.close()
        return None
