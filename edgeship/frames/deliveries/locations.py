"""Where a frame is: a file, a member of a zip, or a URL."""

import errno
import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from edgeship.frames.deliveries import archives

_URL = re.compile(r"(https?|s3|gs)://", re.IGNORECASE)
_IMAGE_NUMBER = re.compile(r"(.+\.(?:tiff?|ni?tf|nsif))#([1-9]\d{0,3})", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A URL, a file, or the `member` of the zip at `path`.

    image: which of the file's pages or segments, counted from 1, if it has several.
    tiles: the files of a scene that was delivered in tiles. It then has no file of its own.
    number: tells apart URLs that differ only in what their names leave out.
    """

    path: Path | None = None
    member: str | None = None
    url: str | None = None
    image: int | None = None
    tiles: tuple["Location", ...] = ()
    number: int = 1

    @classmethod
    def parse(cls, text: str | Path) -> "Location":
        """A zip's member is written as if the zip were a folder, `order.zip/files/scene.tif`, and
        the second image of a file as `scene.tif#2`."""
        if isinstance(text, str) and _URL.match(text):
            address, _, fragment = text.rpartition("#")
            if address and fragment.isdecimal():
                return cls(url=address, image=int(fragment))
            return cls(url=text)
        if (numbered := _IMAGE_NUMBER.fullmatch(str(text))) and not os.path.lexists(text):
            return replace(cls.parse(numbered[1]), image=int(numbered[2]))
        path = Path(text)
        for parent in path.parents if ".zip/" in str(text).lower() else ():
            if parent.suffix.lower() == ".zip" and parent.is_file():
                return cls(parent, path.relative_to(parent).as_posix())
        return cls(path)

    @cached_property
    def name(self) -> str:
        """What reports and messages call it. A URL loses its password and its signed query."""
        name = f"{self._address}#{self.image}" if self.image else self._address
        return name if self.number == 1 else f"{name}#{self.number}"

    @cached_property
    def file_name(self) -> str:
        last = self._address.rpartition("/")[2]
        return unquote(last) if self.is_http else last

    @property
    def is_http(self) -> bool:
        return bool(self.url and self.url.lower().startswith("http"))

    @cached_property
    def _address(self) -> str:
        if self.url and self.is_http:
            return re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", self.url)[0], count=1)
        return self.url or (f"{self.path}/{self.member}" if self.member else str(self.path))

    def open(self) -> IO[bytes]:
        """The bytes of a file or of a zip's member."""
        assert self.path is not None
        return self.zip_member().open() if self.member else self.path.open("rb")

    def zip_member(self) -> archives.Member:
        assert self.path is not None
        if not (found := archives.members(self.path).get(self.member or "")):
            raise FileNotFoundError(errno.ENOENT, "No such file in the zip")
        return found

    def beside(self, relative: str) -> "Location":
        """The file at a path that starts from this one's folder."""
        assert self.path is not None
        if self.member and not relative.startswith("/"):
            member = posixpath.join(posixpath.dirname(self.member), relative)
            return Location(self.path, posixpath.normpath(member))
        return Location(Path(os.path.normpath(self.path.parent / relative)))

    def neighbours(self, names: Iterable[str]) -> list["Location"]:
        """Those of these files that exist in its folder. A URL has none."""
        if self.path is None:
            return []
        if self.member:
            present = archives.members(self.path)
            return [found for found in map(self.beside, names) if found.member in present]
        folder = str(self.path).removesuffix(self.file_name)
        return [Location(Path(folder + n)) for n in names if os.access(folder + n, os.F_OK)]

    def anchored(self) -> "Location":
        """The same place under an absolute path, for another process."""
        tiles = tuple(tile.anchored() for tile in self.tiles)
        return replace(self, path=self.path and self.path.absolute(), tiles=tiles)
