"""Lists the frames in whatever a user names: files, folders, zips, URLs and STAC items."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from edgeship.errors import InputError
from edgeship.forks import no_fork
from edgeship.frames.deliveries import archives, names, products, safe, stac
from edgeship.frames.deliveries.copies import without_same_files, without_same_scenes
from edgeship.frames.deliveries.grouping import PassedOver, group, select_frame_files, walk
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources.decoders import list_images


@dataclass
class Listing:
    """The frames in some inputs, and what was left out.

    empty: the error of each input that gives no frames, by its name.
    without_items: the inputs that are valid but empty lists of STAC items, as from a search that
    found none.
    """

    frames: list[Location] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)
    empty: dict[str, str] = field(default_factory=dict)
    without_items: list[str] = field(default_factory=list)

    def take(self, chosen: tuple[list[Location], list[PassedOver]]) -> list[Location]:
        """Takes a filter's (kept, passed over) pair, records the second, and returns the first."""
        kept, passed_over = chosen
        self.passed_over += passed_over
        return kept


def list_frames(inputs: Iterable[str | Path | Location | bytes]) -> Listing:
    """Lists each frame once, in order, under a unique name. Bytes stand for standard input."""
    listing = Listing()
    found = []
    for given in inputs:
        source = Location.parse(given) if isinstance(given, str | Path) else given
        try:
            found += _frames_of(source, listing)
        except InputError as error:
            name = stac.STANDARD_INPUT if isinstance(source, bytes) else source.name
            listing.empty[name] = str(error)
    if len(found) > 1:
        found = listing.take(group(products.gather(dict.fromkeys(found), were_named=True)))
    counts = Counter[str]()
    for frame in found:
        for image in listing.take(list_images(frame)):
            counts[image.name] += 1
            number = counts[image.name]
            listing.frames.append(image if number == 1 else replace(image, number=number))
    return listing


def expand(given: str | Path | Location) -> list[Location]:
    """Returns the frames of one input, and raises InputError if it has none."""
    listing = list_frames([given])
    if listing.empty:
        raise InputError(next(iter(listing.empty.values())))
    if listing.without_items:
        name = listing.without_items[0]
        raise InputError(f"{name} lists no STAC items, so there is nothing to scan.")
    return listing.frames


def needs_listing(location: Location) -> bool:
    """Returns whether a location may stand for frames other than itself."""
    is_image = names.is_image(PurePath(location.file_name))
    return not is_image or is_container(location) or _is_product_name(location)


def is_container(location: Location) -> bool:
    """Returns whether a location is a folder, a zip, or a folder in a zip."""
    path = location.path
    if path is None or location.tiles or location.product:
        return False
    if location.member:
        return any(name.startswith(f"{location.member}/") for name in _member_names(path) or ())
    return path.is_dir() or (names.is_zip(path) and path.is_file())


def _frames_of(given: Location | bytes, listing: Listing) -> list[Location]:
    if isinstance(given, bytes):
        if not given.strip():
            raise InputError(
                f"{stac.STANDARD_INPUT} is empty, so nothing was scanned. "
                "If `edgeship search` feeds it, that has failed."
            )
        return _items_in(given, None, listing)
    if given.product or given.tiles or given.image or not needs_listing(given):
        return [given]
    if is_container(given):
        inside = _frames_in(given, listing)
    elif root := safe.named_by(given):
        inside = [frame for frame in _frames_in(root, listing) if frame.product]
    elif given.path and not given.neighbours([given.file_name]):
        return _frames_named(given) or [given]
    elif (content := _json_in(given)) is not None:
        return _items_in(content, given, listing)
    else:
        return [given]
    if not inside:
        raise InputError(
            f"{given.name} holds no frames. Give PNG, JPEG, TIFF, JPEG 2000 or VRT files."
        )
    return inside


def _is_product_name(location: Location) -> bool:
    return "Bnn" in location.file_name and bool(location.path)


def _frames_named(name: Location) -> list[Location]:
    """Finds the frame that reports call by a name that no file has: `Bnn.tif`, `items.json#ID`."""
    holder = name.beside(".")
    if not _is_product_name(name):
        holder = name.beside(name.file_name.rpartition("#")[0] or name.file_name)
    if holder == name or not (holder.member or os.access(str(holder.path), os.F_OK)):
        return []
    frames = list_frames([holder]).frames
    return [
        frame for frame in frames if os.path.normpath(frame.name) == os.path.normpath(name.name)
    ]


def _json_in(file: Location) -> bytes | None:
    """Returns a file's content if it is meant to be JSON, or None if it is a frame."""
    if names.is_index(file.file_name) or names.is_zip(PurePath(file.file_name)):
        return None
    if file.is_http:
        with no_fork():
            from edgeship.frames.sources.downloads import fetch_json
        return fetch_json(file, stac.LARGEST_BYTES)
    if file.url and names.may_list_items(file.file_name):
        raise InputError(f"{file.name} is in a bucket. Give its https address, or download it.")
    with suppress(InputError):
        start = stac.read(file, 4096) if file.path and file.path.is_file() else b""
        is_text = bool(start) and b"\0" not in start
        if stac.starts_as_json(start) or (is_text and names.may_list_items(file.file_name)):
            return stac.read(file)
    return None


def _items_in(content: bytes, origin: Location | None, listing: Listing) -> list[Location]:
    name = origin.name if origin else stac.STANDARD_INPUT
    items, has_more = stac.parse(content, name)
    if has_more:
        reason = "`edgeship search` fetches all pages"
        listing.passed_over.append(PassedOver(f"The next page of {name}", reason))
    if not items:
        listing.without_items.append(name)
    frames = stac.products(items, origin)
    wanted = origin.url.partition("#")[2] if origin and origin.url else None
    return [frame for frame in frames if frame.name == f"{name}#{wanted}"] or frames


def _frames_in(container: Location, listing: Listing) -> list[Location]:
    """Returns the frames in a folder or zip.

    One that cannot be listed is returned as a frame, so that it fails with its cause when scanned.
    """
    assert container.path is not None
    files = []
    unlisted = list[Location]()
    if container.path.is_dir():
        for folder, file_names in walk(container.path, lambda p: unlisted.append(Location(p))):
            for path in map(folder.joinpath, file_names):
                files += _members(path) if names.is_zip(path) else [Location(path)]
    else:
        folder_name = f"{container.member}/" if container.member else ""
        files = [f for f in _members(container.path) if (f.member or "").startswith(folder_name)]
    files = listing.take(select_frame_files(files))
    files = listing.take(without_same_files(files))
    frames = listing.take(group(files))
    return listing.take(without_same_scenes(frames)) + unlisted


def _members(path: Path) -> list[Location]:
    if (members := _member_names(path)) is None:
        return [Location(path)]
    return [Location(path, member) for member in members]


def _member_names(path: Path) -> list[str] | None:
    try:
        return sorted(archives.members(path)) if path.is_file() else None
    except archives.READ_ERRORS:
        return None
