"""The frames in a watched folder, and whether they have stopped changing."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from edgeship.bundle import file_sha256
from edgeship.errors import InputError
from edgeship.frames.locations import Location, is_frame_name, is_zip, sidecar_names, walk


@dataclass(frozen=True)
class Arrival:
    """A frame or a zip, first in `files`, and its sidecars. `path` is from the inbox."""

    path: Path
    files: tuple[Path, ...]

    def stamp(self) -> str:
        """Changes whenever the content may have. A copy can set mtime, but never ctime."""
        stats = map(Path.stat, self.files)
        return " ".join(f"{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}" for s in stats)

    def age_s(self) -> float:
        return time.time() - max(file.stat().st_ctime for file in self.files)

    def content(self) -> str:
        if special := [file for file in self.files if file.exists() and not file.is_file()]:
            raise InputError(f"{special[0]} is not a regular file.")
        first, *others = map(file_sha256, self.files)
        return hashlib.sha256("".join([first, *others]).encode()).hexdigest() if others else first


def arrivals(
    inbox: Path, outputs: Collection[Path], unlisted: Callable[[Path], None]
) -> Iterator[Arrival]:
    """Hidden files, such as those that rsync is writing, masks and previews are no frames."""
    for folder, names in walk(inbox, unlisted, outputs):
        within, present = folder.relative_to(inbox), set(names)
        for name in names:
            path, file = within / name, folder / name
            if (is_frame_name(path) or is_zip(path)) and not Location(file).is_accessory:
                sidecars = sorted(present.intersection(sidecar_names(name).values()))
                yield Arrival(path, (file, *(folder / sidecar for sidecar in sidecars)))
