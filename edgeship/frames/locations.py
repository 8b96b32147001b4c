"""Where frames are: files, folders, members of zips, and URLs."""

import errno
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import IO
from urllib.parse import unquote

from edgeship.errors import InputError

FRAME_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".jp2", ".j2k", ".vrt", ".webp", ".bmp"}
SIDECAR_ENDINGS = (
    ".pgw",
    ".pngw",
    ".jgw",
    ".jpgw",
    ".jpegw",
    ".tfw",
    ".tifw",
    ".j2w",
    ".wld",
    ".prj",
    ".aux.xml",
    ".msk",
    ".rpb",
)
_MASK_NAME = re.compile(r"(^|[_.-])udm2?([_.-]|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A URL, a file, or the `member` of the zip at `path`."""

    path: Path | None = None
    member: str | None = None
    url: str | None = None

    @classmethod
    def parse(cls, text: str | Path) -> "Location":
        """A zip's member is written as if the zip were a folder: `order.zip/files/scene.tif`."""
        if isinstance(text, str) and text.lower().startswith(("http://", "https://")):
            return cls(url=text)
        path = Path(text)
        for parent in path.parents:
            if parent.suffix.lower() == ".zip" and parent.is_file():
                return cls(parent, path.relative_to(parent).as_posix())
        return cls(path)

    @property
    def name(self) -> str:
        """What reports and messages call it. A URL loses its password and its signed query."""
        if self.url:
            return re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", self.url)[0], count=1)
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def file_name(self) -> str:
        return PurePath(unquote(self.name) if self.url else self.name).name

    @property
    def is_mask(self) -> bool:
        return bool(_MASK_NAME.search(self.file_name))

    @property
    def gdal_path(self) -> str:
        if self.path is None:
            return f"/vsicurl/{self.url}"
        # An absolute path keeps GDAL from reading a name such as `WMS:…` as an instruction.
        path = self.path.absolute()
        return f"/vsizip/{{{path}}}/{self.member}" if self.member else str(path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The bytes of a file or of a zip's member."""
        assert self.path is not None
        if self.member is None:
            with self.path.open("rb") as file:
                yield file
        else:
            with zipfile.ZipFile(self.path) as archive:
                if self.member not in archive.namelist():
                    raise FileNotFoundError(errno.ENOENT, "No such file in the zip")
                with archive.open(self.member) as member:
                    yield member

    def siblings(self) -> dict[str, "Location"]:
        """The sidecar files that GDAL might read with it, by their lower-case endings."""
        if self.path is None:
            return {}
        own = PurePosixPath(self.member) if self.member else self.path
        stem = str(own.with_suffix(""))
        names = {end: stem + end for low in SIDECAR_ENDINGS for end in (low, low.upper())}
        names[".aux.xml"] = f"{own}.aux.xml"
        if self.member is None:
            found = {end: name for end, name in names.items() if os.access(name, os.F_OK)}
            return {end.lower(): Location(Path(name)) for end, name in found.items()}
        with zipfile.ZipFile(self.path) as archive:
            members = set(archive.namelist())
        found = {end.lower(): str(name) for end, name in names.items() if str(name) in members}
        return {end: Location(self.path, member) for end, member in found.items()}


def is_frame_name(path: PurePath) -> bool:
    """False for the hidden files that copying tools and macOS leave beside real frames."""
    hidden = any(part.startswith((".", "/", "__MACOSX")) for part in path.parts)
    return path.suffix.lower() in FRAME_SUFFIXES and not hidden


def expand(text: str | Path) -> list[Location]:
    """The frames in a folder or a zip, by name and without their masks; anything else as it is."""
    location = Location.parse(text)
    path = location.path
    if path is None or location.member:
        return [location]
    if path.is_dir():
        names = sorted(file.relative_to(path) for file in path.rglob("*") if not file.is_dir())
        found = [Location(path / name) for name in names if is_frame_name(name)]
        found += [frame for name in names if is_zip(name) for frame in _members(path / name)]
    elif is_zip(path) and path.is_file():
        found = _members(path)
    else:
        return [location]
    if not (frames := [frame for frame in found if not frame.is_mask]):
        raise InputError(f"{path} holds no frames. Give PNG, JPEG, TIFF, JPEG 2000 or VRT files.")
    return frames


def _members(path: Path) -> list[Location]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = sorted(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return [Location(path)]  # which fails with its cause when it is opened, like any bad frame
    return [Location(path, name) for name in members if is_frame_name(PurePosixPath(name))]


def is_zip(path: PurePath) -> bool:
    return path.suffix.lower() == ".zip" and not path.name.startswith(".")
