"""The frames in a watched folder, and whether they have stopped changing."""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from edgeship.bundle import file_sha256
from edgeship.frames.locations import SIDECAR_ENDINGS, Location, is_frame_name, is_zip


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
        first, *others = map(file_sha256, self.files)
        return hashlib.sha256("".join([first, *others]).encode()).hexdigest() if others else first


def arrivals(inbox: Path, outputs: Collection[Path]) -> Iterator[Arrival]:
    """Hidden files, such as those that rsync is writing, and Planet's masks are no frames."""
    for folder, subfolders, names in os.walk(inbox):
        here = Path(folder)
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and (here / name).resolve() not in outputs
        )
        sidecars = defaultdict(list)
        for name in sorted(names):
            if name.lower().endswith(SIDECAR_ENDINGS):
                sidecars[Path(name.removesuffix(".aux.xml")).stem].append(here / name)
        for file in (here / name for name in sorted(names)):
            path = file.relative_to(inbox)
            if (
                (is_frame_name(path) or is_zip(path))
                and not Location(file).is_mask
                and file.is_file()
            ):
                yield Arrival(path, (file, *sidecars.get(file.stem, ())))
