"""Labelled chips, from a zip, a folder, the JSON form of ShipsNet and PlanesNet, or tiles."""

import json
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from io import BytesIO
from math import isqrt
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageMode

from edgeship.datasets.formats.layout import FORMATS
from edgeship.datasets.tiles import Selection, Tiles, find_table, load_tiles, read_pixels
from edgeship.errors import InputError
from edgeship.frames.deliveries.names import is_image
from edgeship.geometry import Pixels

_SMALLEST_TILE_PX = 96  # smaller models look for one centred thing, at a scale of their own
# Kaggle's JPEG quality. Every tile is saved at it again, so that quality cannot reveal its class.
_TILE_QUALITY = 75


@dataclass(frozen=True)
class LazyTileChips:
    """Tiles that serve as chips, and stay on disk until they are needed.

    Indexing chooses among them, and `np.asarray` reads and shrinks them.
    """

    tiles: Tiles
    size_px: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), self.size_px, self.size_px, 3)

    def __len__(self) -> int:
        return len(self.tiles)

    def __getitem__(self, which: Selection) -> "LazyTileChips":
        return LazyTileChips(self.tiles[which], self.size_px)

    def __array__(self, dtype: object = None, copy: object = None) -> Pixels:
        with ThreadPoolExecutor() as readers:
            return np.array(list(readers.map(self._read, range(len(self))))).reshape(self.shape)

    def _read(self, number: int) -> Pixels:
        with BytesIO() as file:
            picture = Image.fromarray(read_pixels(self.tiles.path(number)))
            picture.save(file, "JPEG", quality=_TILE_QUALITY)
            return np.asarray(Image.open(file).resize((self.size_px,) * 2, Image.Resampling.BOX))


Images = Pixels | LazyTileChips


@dataclass(frozen=True)
class Chips:
    """Square RGB chips, negatives first and then by name, whatever form they were stored in."""

    images: Images
    labels: NDArray[np.bool_]
    names: NDArray[np.str_]
    scene_ids: NDArray[np.str_]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Selection) -> "Chips":
        return Chips(
            self.images[which], self.labels[which], self.names[which], self.scene_ids[which]
        )


@dataclass(frozen=True)
class _Chip:
    label: bool
    name: str
    source: str
    image: Pixels


def load_chips(path: Path, size_px: int, label: str = "ship") -> Chips:
    """Reads every chip under `path`.

    A chip's class is its folder (`ship` or `no-ship`), or else the start of its name, which has the
    form `1__sceneid__lon_lat.png`. Airbus tiles are chips too, which say whether they hold a ship.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a zip, a folder or a JSON file of chips.")
    if find_table(path):
        if size_px < _SMALLEST_TILE_PX:
            raise InputError(
                f"{path} holds whole tiles, and this model takes chips of {size_px} pixels. "
                "Give it chips, or use a recipe such as convdense."
            )
        tiles = load_tiles(path)
        return Chips(
            LazyTileChips(tiles, size_px), tiles.labels, tiles.names, np.full(len(tiles), "")
        )
    if path.is_dir():
        found = _from_folder(path, label)
    elif path.suffix.lower() == ".json":
        found = _from_json(path)
    else:
        found = _from_zip(path, label)
    chips = sorted(found, key=lambda chip: (chip.label, chip.name))
    if not chips:
        raise InputError(f"{path} holds no chips. Give PNG, JPEG or TIFF pictures.")
    for chip in chips:
        height, width, _ = chip.image.shape
        if (height, width) != (size_px, size_px):
            raise InputError(
                f"{chip.source} is {width}×{height} pixels. "
                f"Crop it to {size_px}×{size_px}, or remove it."
            )
    return Chips(
        np.stack([chip.image for chip in chips]),
        np.array([chip.label for chip in chips]),
        np.array(list(_unique_names(chip.name for chip in chips))),
        np.array([_scene_id(chip.name) for chip in chips]),
    )


def require_both_classes(chips: Chips, source: object, label: str = "ship") -> None:
    """Raises InputError unless there are both positive and negative chips."""
    if chips.labels.all() or not chips.labels.any():
        missing = f"no-{label}" if chips.labels.any() else label
        raise InputError(f"{source} has no {missing} chips. Add some: both classes are needed.")


def _from_folder(folder: Path, label: str) -> Iterator[_Chip]:
    files = [file for file in sorted(folder.rglob("*")) if is_image(file.relative_to(folder))]
    _require_labels(folder, [PurePosixPath(file.as_posix()) for file in files], label)
    for file in files:
        yield _read(file, PurePosixPath(file.as_posix()), label)


def _from_zip(path: Path, label: str) -> Iterator[_Chip]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if is_image(PurePosixPath(name))]
            _require_labels(path, [PurePosixPath(path.as_posix(), name) for name in names], label)
            for name in names:
                with archive.open(name) as file:
                    yield _read(file, PurePosixPath(path.as_posix(), name), label)
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(
            f"{path} cannot be read as a zip ({error}). Give a zip, a folder or a JSON file."
        ) from error


def _from_json(path: Path) -> Iterator[_Chip]:
    try:
        table = json.loads(path.read_bytes())
        columns = (table[key] for key in ("data", "labels", "scene_ids", "locations"))
        for number, (planes, label, scene_id, (lon, lat)) in enumerate(zip(*columns, strict=True)):
            if label not in (0, 1):
                raise ValueError(f"label {number} is {label!r}, not 0 or 1")
            side = isqrt(len(planes) // 3)
            image = np.array(planes, np.uint8).reshape(3, side, side).transpose(1, 2, 0)
            name = f"{int(label)}__{scene_id}__{lon}_{lat}"
            yield _Chip(bool(label), name, f"chip {number} of {path}", image)
    except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(
            f"{path} is not a chip table ({error}). It needs the lists data, labels, scene_ids "
            "and locations, as shipsnet.json has them."
        ) from error


def _require_labels(path: Path, pictures: list[PurePosixPath], label: str) -> None:
    """Refuses a set in which no picture has a class, since it may be frames and not chips."""
    if pictures and not any(_stated_classes(picture, label) for picture in pictures):
        raise InputError(
            f"{path} has {len(pictures)} pictures, but no labels that can be read. Frames need "
            f"labels in {FORMATS}, in a folder that is not zipped. Chips go in {label}/ and "
            f"no-{label}/, or have names that start with 1__ or 0__."
        )


def _stated_classes(source: PurePosixPath, label: str) -> set[bool | None]:
    """Returns the classes that a chip's folder and its name give it."""
    folder = "".join(filter(str.isalnum, source.parent.name.lower())).removesuffix("s")
    return {
        {label: True, f"no{label}": False}.get(folder),
        {"1__": True, "0__": False}.get(source.name[:3]),
    } - {None}


def _read(file: Path | IO[bytes], source: PurePosixPath, label: str) -> _Chip:
    classes = _stated_classes(source, label)
    if len(classes) != 1:
        cause = "has a name and a folder that disagree on its class" if classes else "has no class"
        raise InputError(
            f"{source} {cause}. Put it in {label}/ or no-{label}/, or start its name with "
            "1__ or 0__ to match."
        )
    try:
        with Image.open(file) as picture:
            if ImageMode.getmode(picture.mode).typestr != "|u1":
                raise ValueError("it does not have 8 bits a band")
            image = np.asarray(picture.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{source} cannot be read ({error}). Replace or remove it.") from error
    return _Chip(True in classes, source.stem, str(source), image)


def _scene_id(name: str) -> str:
    parts = name.split("__")
    return parts[1] if len(parts) == 3 else ""


def _unique_names(names: Iterable[str]) -> Iterator[str]:
    """Yields the names, with a number after each one that is repeated.

    Runs record their splits by name, and `ship/1.png` may have a namesake in `no-ship/`.
    """
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}#{seen[name]}"
