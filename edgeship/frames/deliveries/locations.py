"""Where a frame is: a file, a member of a zip, or a URL."""

import errno
import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

from edgeship.frames.deliveries import archives
from edgeship.frames.times import AcquisitionTime

_URL = re.compile(r"(https?|s3|gs)://", re.IGNORECASE)
_IMAGE_NUMBER = re.compile(r"(.+\.(?:tiff?|ni?tf|nsif))#([1-9]\d{0,3})", re.IGNORECASE)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


class DnOffset(NamedTuple):
    """The digital number that was added to a product's values, and what says so.

    Unless it `is_sure`, the pixels may overrule it.
    """

    dn: int
    source: str
    is_sure: bool = True


class ItemGrid(NamedTuple):
    """The coordinate system, transform and size that a STAC item states for its pixels."""

    crs: str
    transform: tuple[float, ...]
    size_px: tuple[int, int]


@dataclass(frozen=True)
class Product:
    """The files of one frame: a SAFE, a set of band files, or a STAC item.

    bands: red, green and blue, or the one file that has all three.
    scl, time, offset, grid: what a STAC item says. For other products they are found by name.
    files: all the local images that it stands for.
    fault: why it cannot be read, as the rest of a sentence that starts with its name.
    label: a STAC item's id, which tells apart the items of one file.
    identity: the name that its copies share.
    is_numbered: whether its bands have Sentinel-2's numbers, and not only the names of colours.
    is_guessed: whether its files' names may as well be those of separate frames.
    descriptions: what a STAC item calls the bands of its one file.
    """

    bands: tuple["Location", ...] = ()
    scl: "Location | None" = None
    time: AcquisitionTime | None = None
    offset: DnOffset | None = None
    grid: ItemGrid | None = None
    files: tuple["Location", ...] = ()
    fault: str | None = None
    label: str | None = None
    identity: str | None = None
    is_item: bool = False
    is_numbered: bool = True
    is_guessed: bool = False
    descriptions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Location:
    """The address of a frame: a URL, a file, or the `member` of the zip at `path`.

    image: which of the file's pages or segments, counted from 1, if it has several.
    tiles: the files of a scene that was delivered in tiles. It then has no file of its own.
    number: tells apart URLs that differ only in what their names leave out.
    stands_alone: whether to ask a server for no sidecars, as those can point at any other file.
    product: the files of a product. The path or URL is then its folder or its item, if any.
    """

    path: Path | None = None
    member: str | None = None
    url: str | None = None
    image: int | None = None
    tiles: tuple["Location", ...] = ()
    number: int = 1
    stands_alone: bool = False
    product: Product | None = None

    @classmethod
    def parse(cls, text: str | Path) -> "Location":
        """Parses a path or URL as a user writes it.

        A zip's member is written as if the zip were a folder, `order.zip/files/scene.tif`, and the
        second image of a file as `scene.tif#2`.
        """
        if isinstance(text, str) and is_url(text):
            address, _, fragment = text.rpartition("#")
            if address and fragment.isdecimal():
                return cls(url=address, image=int(fragment))
            return cls(url=text)
        numbered = _IMAGE_NUMBER.fullmatch(str(text))
        if numbered and not os.path.lexists(text):
            return replace(cls.parse(numbered[1]), image=int(numbered[2]))
        path = Path(text)
        if ".zip/" in str(text).lower():
            for parent in path.parents:
                if parent.suffix.lower() == ".zip" and parent.is_file():
                    return cls(parent, path.relative_to(parent).as_posix())
        return cls(path)

    @cached_property
    def name(self) -> str:
        """The name in reports and messages. A URL's password and signed query are left out."""
        label = self.product.label if self.product else None
        parts = [self._address, self.image or label]
        name = "#".join(str(part) for part in parts if part)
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
        return self.url or (f"{self.path}/{self.member}" if self.member else str(self.path or ""))

    def open(self) -> IO[bytes]:
        """Opens the file, or the zip's member, for reading bytes."""
        assert self.path is not None
        return self.zip_member().open() if self.member else self.path.open("rb")

    def zip_member(self) -> archives.Member:
        assert self.path is not None
        if not (found := archives.members(self.path).get(self.member or "")):
            raise FileNotFoundError(errno.ENOENT, "No such file in the zip")
        return found

    def beside(self, relative: str) -> "Location":
        """Returns the location of a path that is relative to this file's folder."""
        assert self.path is not None
        if self.member and not relative.startswith("/"):
            member = posixpath.join(posixpath.dirname(self.member), relative)
            return Location(self.path, posixpath.normpath(member))
        return Location(Path(os.path.normpath(self.path.parent / relative)))

    def neighbours(self, names: Iterable[str]) -> list["Location"]:
        """Returns those of the named files that exist in this file's folder. A URL has none."""
        if self.path is None:
            return []
        if self.member:
            present = archives.members(self.path)
            return [found for found in map(self.beside, names) if found.member in present]
        folder = str(self.path).removesuffix(self.file_name)
        return [Location(Path(folder + n)) for n in names if os.access(folder + n, os.F_OK)]

    def anchored(self) -> "Location":
        """Returns the same location with absolute paths, for use in another process."""
        tiles = tuple(tile.anchored() for tile in self.tiles)
        if product := self.product:
            bands = tuple(band.anchored() for band in product.bands)
            files = tuple(file.anchored() for file in product.files)
            scl = product.scl and product.scl.anchored()
            product = replace(product, bands=bands, files=files, scl=scl)
        return replace(self, path=self.path and self.path.absolute(), tiles=tiles, product=product)
