"""Finds AIS files in folders, and takes them out of their compression and archives."""

import bz2
import copy
import gzip
import io
import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, cast

import inflate64
from compression import zstd

from edgeship.errors import InputError

# These come beside the data: hidden files, documents, checksums and unfinished downloads.
_COMPANION = re.compile(
    r"(?i)(\.|~\$).*|(read_?me|licen[cs]e|checksums?|(md5|sha\d*)sums?)(\.txt)?"
    r"|__MACOSX|_SUCCESS|_(common_)?metadata|thumbs\.db|desktop\.ini"
    r"|.*\.(md|pdf|docx?|html?|xml|md5|sha\d*|crc|sig|part|partial|crdownload|tmp)"
)
_DECOMPRESSORS: dict[bytes, Callable[[io.BufferedReader], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # as pzstd starts a file
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE_ERRORS = (
    EOFError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
)
_DEFLATE64, _ENCRYPTED = 9, 1


def list_files(paths: Sequence[Path]) -> list[Path]:
    """Returns the named files, and those at any depth in the named folders, each once."""
    files: list[Path] = []
    seen: set[str] = set()

    def visit(path: Path) -> None:
        if (real := os.path.realpath(path)) in seen:
            return
        seen.add(real)
        try:
            entries = sorted(path.iterdir())
        except OSError:  # it is a file, or else opening it will report the fault
            files.append(path)
            return
        for entry in entries:
            if not _COMPANION.fullmatch(entry.name):
                visit(entry)

    for path in paths:
        visit(path)
    return files


@contextmanager
def open_file(path: Path) -> Iterator[io.BufferedReader]:
    """Opens a file. A failure to read or unpack it within the block becomes an `InputError`."""
    try:
        with path.open("rb") as stream:
            yield stream
    except _DAMAGE_ERRORS as error:
        raise InputError(
            f"{path} cannot be read: it is cut short or damaged ({error}). Fetch it again."
        ) from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def unpack(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, io.BufferedReader]]:
    """Yields the name and plain content of each file in a stream, whatever its ending says.

    DuckDB could decompress some of these, but it takes half a zstd file for a whole one.
    """
    start = stream.peek(512)
    openers = [opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)]
    if openers:
        with io.BufferedReader(openers[0](stream)) as plain:
            yield from unpack(plain, name)
    elif start.startswith((b"PK\3\4", b"PK\5\6")):
        yield from _unzip(stream, name)
    elif start[257:263] in (b"ustar\0", b"ustar "):
        yield from _untar(stream, name)
    else:
        yield name, stream


def _is_data(member: str) -> bool:
    parts = [part for part in member.split("/") if part not in (".", "..")]
    return not any(map(_COMPANION.fullmatch, parts))


def _untar(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, io.BufferedReader]]:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            if member.isfile() and _is_data(member.name):
                content = cast(io.BufferedReader, archive.extractfile(member))
                yield from unpack(content, f"{member.name} in {name}")
        stream.seek(archive.offset)
    # `tarfile` stops quietly at half a header, and before a compressed stream's checksum.
    if not stream.read().startswith(bytes(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError("no end of archive")


def _unzip(stream: io.BufferedReader, name: str) -> Iterator[tuple[str, io.BufferedReader]]:
    with TemporaryFile() as disk_copy:
        is_on_disk = isinstance(stream.raw, io.FileIO) and stream.seekable()
        if not is_on_disk:  # a zip is read from its end
            shutil.copyfileobj(stream, disk_copy)
        with zipfile.ZipFile(stream if is_on_disk else disk_copy) as archive:
            for member in archive.infolist():
                if not member.is_dir() and _is_data(member.filename):
                    with _open_member(archive, member, name) as content:
                        yield from unpack(content, f"{member.filename} in {name}")


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> io.BufferedReader:
    if member.flag_bits & _ENCRYPTED:
        raise InputError(f"{name} needs a password. Unpack it, and give the files.")
    if member.compress_type == _DEFLATE64:
        return _inflate64(archive, member)
    try:
        return io.BufferedReader(cast(io.RawIOBase, archive.open(member)))
    except NotImplementedError as error:
        raise InputError(
            f"{name} is compressed by an unusual method. Unpack it, and give the files."
        ) from error


def _inflate64(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> io.BufferedReader:
    """Unpacks Deflate64, which Windows uses for large files and `zipfile` does not know."""
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC  # it is the unpacked bytes' checksum
    inflater = inflate64.Inflater()
    checksum = 0
    with archive.open(stored) as packed, TemporaryFile() as plain:
        while block := packed.read(1 << 16):
            try:
                block = inflater.inflate(block)
            except ValueError as error:
                raise zipfile.BadZipFile(error) from error
            checksum = zlib.crc32(block, checksum)
            plain.write(block)
        if checksum != member.CRC:
            raise zipfile.BadZipFile(f"Bad CRC-32 for file {member.filename!r}")
        plain.seek(0)
        return os.fdopen(os.dup(plain.fileno()), "rb")
