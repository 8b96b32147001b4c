"""Where frames are: files, folders, members of zips, and URLs."""

import errno
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import IO
from urllib.parse import unquote

from edgeship.errors import InputError

FRAME_SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".jp2", ".j2k", ".ntf", ".vrt", ".webp", ".bmp",
}  # fmt: skip
# These take the place of a frame's ending, and the others follow it.
_WORLD_ENDINGS = (".pgw", ".pngw", ".jgw", ".jpgw", ".jpegw", ".tfw", ".tifw", ".j2w", ".wld")
_REPLACING, _FOLLOWING = (*_WORLD_ENDINGS, ".prj", ".rpb"), (".aux.xml", ".msk")
_MASK_NAME = re.compile(r"(^|[_.-])udm2?([_.-]|$)", re.IGNORECASE)
_PREVIEW_NAME = re.compile(r"(^|[_.-])(browse|layout|preview|thumb|thumbnail)\.\w+$", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A URL, a file, or the `member` of the zip at `path`.

    `number` tells apart URLs that differ only in what their names leave out.
    """

    path: Path | None = None
    member: str | None = None
    url: str | None = None
    number: int = 1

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
            bare = re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", self.url)[0], count=1)
            return bare if self.number == 1 else f"{bare}#{self.number}"
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def file_name(self) -> str:
        return PurePath(unquote(self.name.partition("#")[0]) if self.url else self.name).name

    @property
    def is_mask(self) -> bool:
        return bool(_MASK_NAME.search(self.file_name))

    @property
    def is_accessory(self) -> bool:
        """A mask or a preview, which a delivery has beside its frames."""
        return self.is_mask or bool(_PREVIEW_NAME.search(self.file_name))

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
        names = sidecar_names(self.member or str(self.path))
        if self.member is None:
            found = {end: name for end, name in names.items() if os.access(name, os.F_OK)}
            return {end.lower(): Location(Path(name)) for end, name in found.items()}
        with zipfile.ZipFile(self.path) as archive:
            members = set(archive.namelist())
        found = {end.lower(): name for end, name in names.items() if name in members}
        return {end: Location(self.path, member) for end, member in found.items()}


def sidecar_names(name: str) -> dict[str, str]:
    """What each sidecar of a file would be called, by its ending."""
    stem = name.removesuffix(PurePath(name).suffix)
    names = {end: stem + end for lower in _REPLACING for end in (lower, lower.upper())}
    return names | {end: name + end for end in _FOLLOWING}


def walk(
    top: Path, unlisted: Callable[[Path], None], skip: Collection[Path] = ()
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that is not hidden, with its files' names in order. Links are followed, once."""
    seen = set(skip)
    for folder, subfolders, names in os.walk(top, True, lambda e: unlisted(Path(e.filename)), True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith((".", "__MACOSX"))
        )
        yield Path(folder), sorted(names)


def distinct(locations: Iterable[Location]) -> list[Location]:
    """Each once, and each under a name of its own."""
    counts, numbered = Counter[str](), []
    for location in dict.fromkeys(locations):
        counts[location.name] += 1
        numbered.append(replace(location, number=counts[location.name]))
    return numbered


def is_frame_name(path: PurePath) -> bool:
    """False for the hidden files that copying tools and macOS leave beside real frames."""
    hidden = any(part.startswith((".", "/", "__MACOSX")) for part in path.parts)
    return path.suffix.lower() in FRAME_SUFFIXES and not hidden


def expand(text: str | Path) -> list[Location]:
    """The frames in a folder or a zip, by name and without accessories; anything else as it is."""
    location = Location.parse(text)
    path = location.path
    if path is None or location.member:
        return [location]
    if path.is_dir():
        found = _contents(path)
    elif is_zip(path) and path.is_file():
        found = _members(path)
    else:
        return [location]
    if not (frames := [frame for frame in found if not frame.is_accessory]):
        raise InputError(f"{path} holds no frames. Give PNG, JPEG, TIFF, JPEG 2000 or VRT files.")
    return frames


def _contents(top: Path) -> list[Location]:
    """A folder that cannot be listed goes in as a frame, and fails with its cause in its turn."""
    found: list[Location] = []
    for folder, names in walk(top, lambda unlisted: found.append(Location(unlisted))):
        for name in map(PurePath, names):
            if is_zip(name):
                found.extend(_members(folder / name))
            elif is_frame_name(name):
                found.append(Location(folder / name))
    return found


def _members(path: Path) -> list[Location]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = sorted(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return [Location(path)]  # which fails with its cause when it is opened, like any bad frame
    return [Location(path, name) for name in members if is_frame_name(PurePosixPath(name))]


def is_zip(path: PurePath) -> bool:
    return path.suffix.lower() == ".zip" and not path.name.startswith(".")
