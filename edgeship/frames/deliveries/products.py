"""Groups files into products by their names: a SAFE, a set of band files or a STAC item."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from edgeship.frames.deliveries import band_names, names, safe, stac
from edgeship.frames.deliveries.band_names import RGB, TRUE_COLOUR, BandFile
from edgeship.frames.deliveries.locations import Location, Product

_BandSet = dict[Location, BandFile]  # the files whose names differ only in the layer
_Claims = list[tuple[Location, list[Location]]]  # each frame, with the files that it stands for

_SIZE_FOLDER = re.compile(r"R([126]0)m")
_INNER_FOLDERS = ("IMG_DATA", "QI_DATA", "qi")
# What lies beside band files: ESA's masks, and the catalogues' previews.
_EXTRA = re.compile(r"MSK_.*|.*_PVI\.\w+|(rendered_)?preview\.\w+|thumbnail\.\w+|.*-ql\.jpg")


def gather(files: Iterable[Location], were_named: bool = False) -> list[Location]:
    """Returns the files with each product in place of its own, where the first of them stood.

    If the files `were_named` one by one, a single band or picture stays a frame of its own.
    """
    files = list(files)
    plain = [file for file in files if file.path and not (file.product or file.image or file.tiles)]
    sets = [band_set for band_set in _band_sets(plain) if not were_named or len(band_set) > 1]
    items = [file for file in files if file.path and file.product and file.product.is_item]
    if not were_named:
        for file in plain:
            if names.may_list_items(file.file_name):
                items += stac.products_in_file(file)
    claims = _with_safes(
        [(_frame_of(band_set), list(band_set)) for band_set in sets], plain, were_named
    )
    claims = _with_items(claims, items, {*plain})
    if not claims:
        return files
    owners = defaultdict[Location, list[Location]](list)
    for frame, own in claims:
        for file in own:
            owners[file].append(frame)
    extras = set(_extras(plain, [frame for frame, _ in claims]))
    gathered = (
        frame for file in files for frame in owners.get(file, [file]) if frame not in extras
    )
    return list(dict.fromkeys(gathered))


def _band_sets(files: Sequence[Location]) -> list[_BandSet]:
    """Returns the sets of files that are named like the bands of one product."""
    sets = defaultdict[tuple[PurePath, str, str], _BandSet](dict)
    for file in files:
        parts = band_names.band_file(file.file_name)
        if not parts or file.file_name.startswith("MSK_") or "/QI_DATA/" in file.name:
            continue
        if size := _SIZE_FOLDER.fullmatch(PurePath(file.name).parent.name):
            parts = parts._replace(layer=parts.layer._replace(size_m=int(size[1])))
        sets[_product_folder(file), parts.prefix, parts.tail][file] = parts
    return [band_set for band_set in sets.values() if _is_product(band_set)]


def _product_folder(file: Location) -> PurePath:
    """Returns a file's folder, or the one above a product's subfolders such as `R10m`."""
    folder = PurePath(file.name).parent
    while _SIZE_FOLDER.fullmatch(folder.name) or folder.name in _INNER_FOLDERS:
        folder = folder.parent
    return folder


def _is_product(band_set: _BandSet) -> bool:
    if _is_surely_sentinel_2(band_set):
        return True
    layers = sorted({parts.layer.name for parts in band_set.values()})
    if band_names.are_generic_numbers(layers) and any(
        p.word.upper() == "B2" for p in band_set.values()
    ):
        return False
    return len({*layers} & {*RGB}) > 1 or {*layers} >= {TRUE_COLOUR, band_names.SCL}


def _is_surely_sentinel_2(band_set: _BandSet) -> bool:
    return any(parts.is_surely_sentinel_2 or safe.root_of(file) for file, parts in band_set.items())


def _frame_of(band_set: _BandSet) -> Location:
    """Returns the frame that a set of band files makes.

    A SAFE is named after its folder. A true-colour file with no bands beside it keeps its own name.
    """
    first, parts = next(iter(band_set.items()))
    root = safe.root_of(first)
    size_m = min((p.layer.size_m for p in band_set.values() if p.layer.name in RGB), default=10)
    size_m = 10 if root else min(size_m, *(p.layer.size_m for p in band_set.values()))
    layers = {p.layer.name: file for file, p in band_set.items() if p.layer.size_m == size_m}
    picture = layers.get(TRUE_COLOUR)
    if root:
        identity = safe.product_id(root.file_name)
    else:
        identity = None if parts.prefix else safe.product_id(_product_folder(first).name)
    if picture and not layers.keys() & {*RGB}:
        return replace(root, product=Product((picture,), identity=identity)) if root else picture
    fault = None
    if missing := [layer for layer in RGB if layer not in layers]:
        fault = _missing_bands_fault(missing, picture)
    product = Product(
        bands=tuple(layers[layer] for layer in RGB if layer in layers),
        files=tuple(band_set),
        fault=fault,
        identity=identity,
        is_numbered=_is_surely_sentinel_2(band_set) or parts.word[1:2].isdigit(),
        is_guessed=not root
        and bool(fault or not (parts.prefix and _is_surely_sentinel_2(band_set))),
    )
    return replace(root or layers.get(RGB[0], first).beside(parts.product_name), product=product)


def _missing_bands_fault(layers: Sequence[str], picture: Location | None) -> str:
    other_way = f", or name {picture.file_name} to scan that alone" if picture else ""
    return (
        f"lacks the 10 m file of {band_names.describe_colours(layers)}. "
        f"Copy or download it again{other_way}."
    )


def _with_safes(claims: _Claims, files: Sequence[Location], were_named: bool) -> _Claims:
    """Adds to each SAFE the rest of its files. One with no bands becomes a frame that fails."""
    roots = dict.fromkeys(root for file in files if (root := safe.root_of(file)))
    if not roots:
        return claims
    rest = defaultdict[Location, list[Location]](list)
    for file in files:
        if (owner := safe.owner_of(file)) in roots:
            rest[owner].append(file)
    result: _Claims = []
    for frame, own in claims:
        root = replace(frame, product=None)
        if root in roots and sum(other.name == frame.name for other, _ in claims) > 1:
            # Before December 2016, a SAFE held several tiles.
            parts = band_names.band_file(own[0].file_name)
            assert parts is not None
            assert frame.product is not None
            product = replace(frame.product, identity=None)
            frame = replace(own[0].beside(parts.product_name), product=product)
        result.append((frame, own + rest.get(root, [])))
    if were_named:
        return result
    claimed = {file for _, own in result for file in own}
    loose = {str(PurePath(file.name).parent) for file in claimed}
    for root, own in rest.items():
        is_safe = len(own) > 1 or safe.has_safe_name(root)  # not just a copy of the metadata
        if is_safe and claimed.isdisjoint(own) and root.name not in loose:
            identity = safe.product_id(root.file_name)
            lost = Product(
                files=tuple(own[:1]), fault=_missing_bands_fault(RGB, None), identity=identity
            )
            result.append((replace(root, product=lost), own))
    return result


def _with_items(claims: _Claims, items: Sequence[Location], present: set[Location]) -> _Claims:
    """Lets each STAC item replace the files that it lists, or that were downloaded from it."""
    if not items:
        return claims
    result: _Claims = []
    for item in items:
        frame = _on_local_copies(item, items, present)
        own = [replace(item, product=None), item, *_product(frame).files]
        result.append((frame, list(dict.fromkeys(own))))
    bands = {
        os.path.normpath(band.name): own for frame, own in result for band in _product(frame).bands
    }
    for frame, own in claims:
        paths = (os.path.normpath(file.name) for file in own)
        item_files = next((bands[path] for path in paths if path in bands), None)
        if item_files is None:
            result.append((frame, own))
        else:
            item_files += own
    return result


def _on_local_copies(item: Location, items: Sequence[Location], present: set[Location]) -> Location:
    """Returns the item with its remote assets replaced by downloaded copies beside it, if any."""

    def copies_of(other: Location) -> list[Location]:
        return [other.beside(band.file_name) for band in _product(other).bands if band.url]

    bands = copies_of(item)
    if not bands or any("/" in band.file_name for band in _product(item).bands):
        return item
    picture = item.beside(bands[0].file_name.replace(RGB[0], TRUE_COLOUR))
    if present.intersection(bands):
        copies = bands
    elif picture in present:
        copies = [picture]
    else:
        return item
    if sum(copies_of(other) == bands for other in items) > 1:
        return item  # nothing tells which item the copies belong to
    return replace(item, product=replace(_product(item), bands=tuple(copies), scl=None))


def _extras(files: Sequence[Location], frames: Sequence[Location]) -> Iterator[Location]:
    """Yields the previews, masks and renderings that lie in the folder of a product's bands."""
    bands = [band for f in frames for band in (f.product.bands if f.product else [f]) if band.path]
    folders = set(map(_product_folder, bands))
    downloads = {
        (_product_folder(band), band_names.browser_prefix(band.file_name)) for band in bands
    }
    for file in files:
        prefix = band_names.browser_prefix(file.file_name)
        if _EXTRA.fullmatch(file.file_name) and _product_folder(file) in folders:
            yield file
        if prefix and (_product_folder(file), prefix) in downloads and file not in bands:
            yield file


def _product(frame: Location) -> Product:
    assert frame.product is not None
    return frame.product
