"""Turns STAC items into products. They come alone, in an ItemCollection, or one on each line."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from edgeship.errors import InputError
from edgeship.frames.deliveries import band_names, names, safe
from edgeship.frames.deliveries.archives import READ_ERRORS
from edgeship.frames.deliveries.band_names import RGB, SCL, TRUE_COLOUR
from edgeship.frames.deliveries.locations import DnOffset, ItemGrid, Location, Product, is_url
from edgeship.frames.times import AcquisitionTime, parse_time

Json = Mapping[str, Any]

STANDARD_INPUT = "Standard input"
LARGEST_BYTES = 256_000_000
_LARGEST_FOUND_BYTES = 32_000_000
_SENTINEL_2 = re.compile(r"sentinel[ -]?2|\bS2[A-D]_", re.IGNORECASE)
_ADVICE = "Give a STAC item, an ItemCollection, or an item on each line."


def starts_as_json(start: bytes) -> bool:
    text = start.decode(json.detect_encoding(start), "replace")
    return text.lstrip().startswith(("{", "["))


def parse(content: bytes, name: str) -> tuple[list[Json], bool]:
    """Returns the items in a text, and whether it says that more are on another page."""
    items = list[Json]()
    has_more = False
    for document in _documents(content, name):
        if isinstance(document, Mapping) and isinstance(document.get("features"), list):
            items += document["features"]
            has_more = link(document, "next") is not None
        else:
            items += document if isinstance(document, list) else [document]
    if not all(isinstance(item, Mapping) and "assets" in item for item in items):
        raise InputError(f"{name} is JSON, but does not hold STAC items. {_ADVICE}")
    return items, has_more


def read(file: Location, limit_bytes: int = LARGEST_BYTES) -> bytes:
    """Returns a file's bytes, up to the limit. Raises InputError if it cannot be read."""
    try:
        with file.open() as content:
            return content.read(limit_bytes)
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{file.name} cannot be read: {cause}. Check the path.") from error


def products(items: list[Json], origin: Location | None) -> list[Location]:
    """Returns a frame for each item. `origin` is the file or URL that lists them, if any."""
    frames = []
    for number, item in enumerate(items, 1):
        label = re.sub(r"[^\w.-]|^\.", "_", str(item.get("id") or f"item-{number}"))
        try:
            product = _product(item, origin)
        except InputError as error:
            product = Product(fault=str(error))
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            product = Product(fault=f"is not a well-formed STAC item. {_ADVICE}")
        is_alone = origin is not None and len(items) == 1
        product = replace(
            product,
            label=None if is_alone else label,
            identity=safe.product_id(label),
            is_item=True,
        )
        frames.append(replace(origin or Location(), product=product))
    return frames


def products_in_file(file: Location) -> list[Location]:
    """Returns the Sentinel-2 items in a file found in a folder. Most JSON there has none."""
    assert file.path is not None
    with suppress(OSError):
        if file.path.is_file():
            status = file.path.stat()
            return _cached_products_in_file(
                file, (status.st_ino, status.st_size, status.st_ctime_ns)
            )
    return []


@lru_cache(16384)  # a watched folder is looked through twice a second
def _cached_products_in_file(file: Location, _version: tuple[int, ...]) -> list[Location]:
    with suppress(InputError):
        content = read(file, _LARGEST_FOUND_BYTES)
        if b'"assets"' in content:
            items, _ = parse(content, file.name)
            pairs = zip(items, products(items, file), strict=True)
            return [frame for item, frame in pairs if _is_sentinel_2(item)]
    return []


def link(document: Json, relation: str) -> str | None:
    """Returns the address of a document's first link with this relation, if it has one."""
    links = document.get("links")
    if not isinstance(links, list):
        return None
    for each in links:
        if isinstance(each, Mapping) and each.get("rel") == relation:
            return str(each.get("href"))
    return None


def remote_href(href: str, item: Json, base: str | None) -> str | None:
    """Returns the URL of an asset of an item that came from `base`, or None if it has none."""
    own = link(item, "self") or ""
    with suppress(ValueError):
        url = href if is_url(href) else urljoin(own if is_url(own) else base or "", href)
        return url if is_url(url) else None
    return None


def _documents(content: bytes, name: str) -> Iterator[Any]:
    """Yields each of the JSON documents that follow one another in a text."""
    try:
        text = content.decode(json.detect_encoding(content))
        decoder = json.JSONDecoder()
        end = 0
        while found := re.compile(r"[^\s\x1e]").search(text, end):
            document, end = decoder.raw_decode(text, found.start())
            yield document
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not JSON, or is cut short ({error}). {_ADVICE}") from error


def _is_sentinel_2(item: Json) -> bool:
    properties = item.get("properties")
    properties = properties if isinstance(properties, Mapping) else {}
    said = [
        item.get("id"),
        item.get("collection"),
        *map(properties.get, ("constellation", "platform")),
    ]
    keys = item["assets"] if isinstance(item["assets"], Mapping) else ()
    layers = {layer.name for key in keys if (layer := band_names.asset_layer(key))}
    return layers >= {*RGB} or bool(_SENTINEL_2.search(str(said)))


def _product(item: Json, origin: Location | None) -> Product:
    assets = _assets_by_layer(item)
    properties = item.get("properties") or {}
    layers = [TRUE_COLOUR] if TRUE_COLOUR in assets and not assets.keys() & {*RGB} else RGB
    if missing := [layer for layer in layers if layer not in assets]:
        raise InputError(
            f"has no asset for {band_names.describe_colours(missing)}. Give an item that has all "
            "three colours, or name an image's own file."
        )
    located = {}
    for layer in (*layers, SCL):
        if layer not in assets:
            continue
        try:
            located[layer] = _asset_location(assets[layer]["href"], item, origin)
        except InputError:
            if layer != SCL:
                raise
    first = assets[layers[0]]
    key = next((key for key in ("datetime", "start_datetime") if properties.get(key)), "datetime")
    time = parse_time(str(properties.get(key) or ""))
    hrefs = (str(asset.get("href")) for asset in item["assets"].values())
    is_local = origin is not None and origin.path is not None
    return Product(
        bands=tuple(located[layer] for layer in layers),
        scl=located.get(SCL),
        files=tuple(
            _asset_location(href, item, origin) for href in hrefs if is_local and _is_path(href)
        ),
        time=AcquisitionTime(time, f"the STAC item's {key}") if time else None,
        offset=_offset(first, properties, str(item.get("id"))),
        grid=_grid({**properties, **first}),
        is_numbered=_is_sentinel_2(item),
        descriptions=_listed_bands(first) if len(layers) == 1 else (),
    )


def _assets_by_layer(item: Json) -> dict[str, Json]:
    """Returns the finest asset of each layer, known by its key or else by the bands it lists."""
    found: dict[str, tuple[int, Json]] = {}
    for key, asset in item["assets"].items():
        listed = _listed_bands(asset)
        layers = [layer for word in listed if (layer := band_names.asset_layer(word))]
        if layer := band_names.asset_layer(key):
            name, rank = layer
        elif len(listed) == 1 and layers:
            name = layers[0].name
            rank = 100
        elif {layer.name for layer in layers} >= {*RGB} and "thumbnail" not in str(asset):
            name = TRUE_COLOUR
            rank = 100
        else:
            continue
        is_coarse_copy = name != SCL and layer is not None and layer.size_m > 10
        if not is_coarse_copy and (name not in found or rank < found[name][0]):
            found[name] = (rank, asset)
    return {name: asset for name, (_, asset) in found.items()}


def _listed_bands(asset: Json) -> tuple[str, ...]:
    return tuple(
        band.get("eo:common_name") or band.get("common_name") or band.get("name") or ""
        for band in asset.get("bands") or asset.get("eo:bands") or ()
    )


def _is_path(href: str) -> bool:
    return not re.match(r"(?i)(?!file:)[a-z][a-z\d+.-]+:", href)


def _asset_location(href: str, item: Json, origin: Location | None) -> Location:
    """Returns an asset's location. Only an item that is a local file may point at local files."""
    if origin and origin.path and _is_path(href):
        is_quoted = href.lower().startswith("file:")
        path = unquote(urlsplit(href).path) if is_quoted else href.replace("\\", "/")
        return next(iter(origin.neighbours([unquote(path)])), origin.beside(path))
    # A served item's own address counts for more than the one that it gives for itself.
    base = origin.url if origin else None
    url = remote_href(href, {} if base else item, base)
    shown = re.sub(r"(?<=://)[^/]*@|[?#].*", "", href)
    if not url:
        raise InputError(
            f"has the asset {shown}, which is not at an http, s3 or gs URL. Only an item that is "
            "named as a file can point at local files."
        )
    asset = Location(url=url, stands_alone=True)
    if not names.holds_own_pixels(asset.file_name):
        raise InputError(f"has the asset {shown}, which points at other files. Give images.")
    return asset


def _offset(asset: Json, properties: Json, item_id: str) -> DnOffset | None:
    """Returns the offset in an asset's values, or None if the item does not say."""
    applied = [value for key, value in properties.items() if key.endswith(":boa_offset_applied")]
    if True in applied:  # its bands still list the offset that they no longer have
        return DnOffset(0, "the STAC item's boa_offset_applied")
    band = {**properties, **asset, **(asset.get("raster:bands") or asset.get("bands") or [{}])[0]}
    scale, offset = (band.get(f"raster:{key}", band.get(key)) for key in ("scale", "offset"))
    if scale and offset is not None:
        dn = -round(float(offset) / float(scale))
        if dn >= 0:
            # Earth Search says false of some items whose pixels it has corrected.
            return DnOffset(dn, "the STAC item's bands", is_sure=not (dn and applied))
    for text in (
        properties.get("s2:processing_baseline"),
        properties.get("s2:product_uri"),
        item_id,
    ):
        if (added := safe.offset_of_baseline(str(text))) is not None:
            return DnOffset(added, "the STAC item's processing baseline", is_sure=not added)
    return None


def _grid(properties: Json) -> ItemGrid | None:
    code = properties.get("proj:code")
    if not code and properties.get("proj:epsg"):
        code = f"EPSG:{properties['proj:epsg']}"
    with suppress(LookupError, TypeError, ValueError):
        transform = tuple(map(float, properties["proj:transform"][:6]))
        height_px, width_px = map(int, properties["proj:shape"])
        is_sound = len(transform) == 6 and all(map(math.isfinite, transform))
        if is_sound and re.fullmatch(r"\w+:\d+", str(code)):  # GDAL would open a path or a URL
            return ItemGrid(str(code), transform, (width_px, height_px))
    return None
