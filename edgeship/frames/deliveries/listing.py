"""The frames in whatever a user names: files, folders, zips and URLs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgeship.errors import InputError
from edgeship.frames.deliveries import archives, names
from edgeship.frames.deliveries.copies import without_same_files, without_same_scenes
from edgeship.frames.deliveries.grouping import PassedOver, group, sort_out, walk
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources.decoders import list_images


@dataclass
class Listing:
    """`empty` has the error of each folder or zip that holds no frames, by its name."""

    frames: list[Location] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)
    empty: dict[str, str] = field(default_factory=dict)

    def take(self, chosen: tuple[list[Location], list[PassedOver]]) -> list[Location]:
        """Notes what a step passed over, and returns what it kept."""
        kept, passed_over = chosen
        self.passed_over += passed_over
        return kept


def list_frames(inputs: Iterable[str | Path | Location]) -> Listing:
    """Each frame once, in order, and each under a name of its own."""
    listing, found = Listing(), []
    for given in inputs:
        location = given if isinstance(given, Location) else Location.parse(given)
        if not is_container(location):
            found.append(location)
        elif inside := _frames_in(location, listing):
            found += inside
        else:
            listing.empty[str(location.name)] = (
                f"{location.name} holds no frames. Give PNG, JPEG, TIFF, JPEG 2000 or VRT files."
            )
    counts = Counter[str]()
    for frame in listing.take(group(list(dict.fromkeys(found)))) if len(found) > 1 else found:
        for image in listing.take(list_images(frame)):
            counts[image.name] += 1
            number = counts[image.name]
            listing.frames.append(image if number == 1 else replace(image, number=number))
    return listing


def expand(given: str | Path | Location) -> list[Location]:
    """The frames of one input, which must hold some."""
    listing = list_frames([given])
    for error in listing.empty.values():
        raise InputError(error)
    return listing.frames


def is_container(location: Location) -> bool:
    """Whether it is a folder, a zip, or a folder in a zip."""
    path = location.path
    if path is None or location.tiles:
        return False
    if location.member:
        return any(name.startswith(f"{location.member}/") for name in _member_names(path) or ())
    return path.is_dir() or (names.is_zip(path) and path.is_file())


def _frames_in(container: Location, listing: Listing) -> list[Location]:
    """A folder or zip that cannot be listed goes in as a frame, and fails with its cause later."""
    assert container.path is not None
    files, unlisted = [], list[Location]()
    if container.path.is_dir():
        for folder, file_names in walk(container.path, lambda p: unlisted.append(Location(p))):
            for path in map(folder.joinpath, file_names):
                files += _members(path) if names.is_zip(path) else [Location(path)]
    else:
        folder_name = f"{container.member}/" if container.member else ""
        files = [f for f in _members(container.path) if (f.member or "").startswith(folder_name)]
    files = listing.take(without_same_files(listing.take(sort_out(files))))
    return listing.take(without_same_scenes(listing.take(group(files)))) + unlisted


def _members(path: Path) -> list[Location]:
    if (members := _member_names(path)) is None:
        return [Location(path)]
    return [Location(path, member) for member in members]


def _member_names(path: Path) -> list[str] | None:
    try:
        return sorted(archives.members(path)) if path.is_file() else None
    except archives.READ_ERRORS:
        return None
