"""Listing the frames in a watched folder, and telling whether they have changed."""

import hashlib
import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from edgeship.bundle import file_sha256
from edgeship.errors import InputError
from edgeship.frames.deliveries import names
from edgeship.frames.deliveries.grouping import PassedOver, group, select_frame_files, walk
from edgeship.frames.deliveries.indexes import parts_of, read_index
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources.cloud_masks import mask_files, mask_paths
from edgeship.station.outbox import PICTURES_MARK


@dataclass(frozen=True)
class InboxFile:
    """A frame or a zip in the inbox.

    path: its path from the inbox.
    files: all the files that it is made of, with its tiles, sidecars and sources.
    """

    path: Path
    location: Location
    files: tuple[Path, ...]

    def stamp(self) -> str:
        """Returns the files' sizes and times, which change whenever their content may have.

        They include ctime, because a copy can set mtime but never ctime.
        """
        stats = map(Path.stat, self.files)
        return " ".join(f"{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}" for s in stats)

    def parts(self, inbox: Path) -> list[Path]:
        """Returns the inbox paths of its first file, and of others that could pass for frames."""
        first, *others = self.files
        frames = (file for file in others if names.is_image(file) or names.is_index(file.name))
        return [Path(os.path.relpath(file, inbox)) for file in (first, *frames)]

    def has_stamp(self, stamp: str) -> bool:
        try:
            return self.stamp() == stamp
        except FileNotFoundError:
            return False

    @property
    def is_remote(self) -> bool:
        """Whether some of its pixels are on a server, as a STAC item's or a VRT's may be."""
        product = self.location.product
        has_urls = bool(product and any(band.url for band in product.bands))
        return has_urls or read_index(self.location).is_remote

    def age_s(self) -> float:
        """Returns the time since any of its files last changed."""
        return time.time() - max(file.stat().st_ctime for file in self.files)

    def content_hash(self) -> str:
        if special := [file for file in self.files if file.exists() and not file.is_file()]:
            raise InputError(f"{special[0]} is not a regular file.")
        first, *others = map(file_sha256, self.files)
        return hashlib.sha256("".join([first, *others]).encode()).hexdigest() if others else first


def list_inbox(
    inbox: Path, output_folders: Collection[Path], on_unlisted: Callable[[Path], None]
) -> tuple[list[InboxFile], list[PassedOver]]:
    """Lists the frames and zips in an inbox, and the files that are passed over.

    Hidden files, such as those that rsync is writing, and a frame's companions are not frames.
    `on_unlisted` is called with each folder that cannot be read.
    """
    folders: dict[Path, list[str]] = {}
    picture_folders: list[Path] = []
    for folder, listed in walk(inbox, on_unlisted, output_folders):
        if picture_folders and folder.is_relative_to(picture_folders[-1]):
            continue
        if PICTURES_MARK in listed and folder != inbox:
            picture_folders.append(folder)
        else:
            folders[folder] = listed
    found = (Location(folder / name) for folder, files in folders.items() for name in files)
    files, unknown = select_frame_files(found)
    frames, covered = group(files)
    pictures = [
        PassedOver(str(folder), "it holds a watcher's pictures") for folder in picture_folders
    ]
    present = {folder: set(files) for folder, files in folders.items()}
    return [_inbox_file(frame, inbox, present) for frame in frames], unknown + covered + pictures


def _inbox_file(frame: Location, inbox: Path, present: dict[Path, set[str]]) -> InboxFile:
    """Gathers a frame's files.

    A file that an index lists counts only once it has come, and then makes the frame a new one.
    """
    assert frame.path is not None
    if frame.product or frame.tiles or names.is_index(frame.file_name):
        parts = (part.path for part in (*parts_of(frame), *mask_files(frame)))
        files = [path for path in parts if path and os.access(path, os.F_OK)]
    else:  # the usual case, which must not ask the disk about every sidecar at every look
        folder = frame.path.parent
        companions = names.sidecar_names(frame.file_name) + mask_paths(frame.file_name)
        sidecars = present[folder].intersection(companions)
        files = [frame.path, *(folder / sidecar for sidecar in sorted(sidecars))]
    return InboxFile(Path(os.path.relpath(frame.name, inbox)), frame, tuple(files or [frame.path]))
