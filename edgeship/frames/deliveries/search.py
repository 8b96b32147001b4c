"""Searches a STAC API for the items that show an area between two dates.

This module needs the `search` extra.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pystac import STACError, STACTypeError
from pystac_client import Client
from pystac_client.exceptions import APIError
from pystac_client.stac_api_io import StacApiIO
from pystac_client.warnings import DoesNotConformTo, PystacClientWarning
from shapely.affinity import translate
from urllib3 import Retry

from edgeship.errors import InputError, UsageError
from edgeship.frames.deliveries import stac
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.deliveries.stac import Json
from edgeship.frames.geo.areas import load_areas
from edgeship.frames.sources.downloads import PASSING_FAULTS
from edgeship.frames.times import parse_time

_PAGE_ITEMS = 100
_TIMEOUT_S = 60
_MOST_VERTICES = 500
_SAME_PASS = timedelta(minutes=30)
_SAME_GROUND = 0.95
_RETRY = Retry(
    3,
    read=1,
    backoff_factor=0.3,
    status_forcelist=PASSING_FAULTS,
    allowed_methods=None,  # a search is a POST, but changes nothing
    raise_on_status=False,
    respect_retry_after_header=False,
)


@dataclass(frozen=True)
class SearchResult:
    """The `items` of a search in order of time, and how many were left out as `too_cloudy`."""

    items: list[Json]
    too_cloudy: int


class _StrictIO(StacApiIO):
    def read_text(self, source: Any, *args: Any, **kwargs: Any) -> str:
        """Refuses a catalogue's link to a local file, which pystac would read."""
        if not Location.parse(str(getattr(source, "href", source))).is_http:
            raise ValueError("it links to a file")
        return super().read_text(source, *args, **kwargs)

    def read_json(self, source: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Refuses JSON that is not STAC, such as an error, which pystac takes for a last page."""
        document = super().read_json(source, *args, **kwargs)
        if not document.keys() & {"features", "collections", "stac_version"}:
            raise ValueError("it is not STAC")
        return document


def search(
    catalog: str,
    collection: str,
    aoi: Sequence[Path],
    period: tuple[datetime, datetime],
    max_cloud_percent: float,
) -> SearchResult:
    """Returns the matching items from every page of the catalogue's answer.

    Any failed page raises InputError, since part of an answer would be taken for all of it.
    """
    address = Location.parse(catalog)
    if not address.is_http:
        raise UsageError(f"--catalog is {address.name}. Give the http or https URL of a STAC API.")
    area = _area(aoi)
    items = dict[str, Json]()
    with _translating_errors(address.name):
        client = Client.open(catalog, stac_io=_StrictIO(max_retries=_RETRY), timeout=_TIMEOUT_S)
        asked = client.search(
            collections=[collection],
            intersects=shapely.geometry.mapping(_outline(area)),
            datetime=period,
            limit=_PAGE_ITEMS,
        )
        for page in asked.pages_as_dicts():
            count = len(items)
            items |= {item["id"]: item for item in page["features"]}
            if len(items) == count and stac.link(page, "next"):
                raise InputError(
                    f"{address.name} gives the same page again. Try another catalogue."
                )
        if not items:
            _require_collection(client, collection, address.name)
        near = [
            _with_urls(item, address.name) for item in items.values() if _intersects(item, area)
        ]
        near = _newest_versions(near)
        # Not every server can filter by cloud, and none tells how many items that cost.
        clear = [item for item in near if (cloud_percent(item) or 0) <= max_cloud_percent]
        clear.sort(key=lambda item: (str(item["properties"].get("datetime")), item["id"]))
    return SearchResult(clear, len(near) - len(clear))


def cloud_percent(item: Json) -> float | None:
    """Returns an item's cloud cover, which is that of its whole tile and not of the area."""
    cover = item["properties"].get("eo:cloud_cover")
    return None if cover is None else float(cover)


def _area(files: Sequence[Path]) -> Any:
    """Returns the union of the files' shapes, cut at the antimeridian as GeoJSON requires."""
    whole = shapely.union_all(np.concatenate([load_areas(file).geometries for file in files]))
    world = shapely.box(-180, -90, 180, 90)
    return shapely.union_all([translate(whole, turn) & world for turn in (-360, 0, 360)])


def _outline(area: Any) -> Any:
    """Returns a shape that contains the area, and is simple enough for any server."""
    parts = shapely.get_parts(area)
    parts = parts[shapely.area(parts) > 0]
    for outline in (shapely.union_all(parts), shapely.union_all(shapely.envelope(parts))):
        if shapely.get_num_coordinates(outline) <= _MOST_VERTICES:
            return shapely.orient_polygons(outline)
    return shapely.orient_polygons(area.envelope)


def _intersects(item: Json, area: Any) -> bool:
    geometry = item.get("geometry")
    return not geometry or shapely.make_valid(shapely.geometry.shape(geometry)).intersects(area)


def _newest_versions(items: Sequence[Json]) -> list[Json]:
    """Keeps the newest item for each satellite, pass and footprint.

    A catalogue may list a product beside its reprocessings, which would each report the same ships.
    """

    def version(item: Json) -> list[str]:
        keys = ("s2:processing_baseline", "s2:generation_time")
        return [*(str(item["properties"].get(key, "")) for key in keys), item["id"]]

    kept = []
    passes = defaultdict[tuple[str, date], list[tuple[datetime, Any]]](list)
    for item in sorted(items, key=version, reverse=True):
        properties = item["properties"]
        time = parse_time(str(properties.get("datetime")))
        if time and item.get("geometry") and "s2:processing_baseline" in properties:
            ground = shapely.make_valid(shapely.geometry.shape(item["geometry"]))
            newer = passes[str(properties.get("platform")).lower(), time.date()]
            if any(
                abs(time - other_time) < _SAME_PASS
                and (ground & other).area > _SAME_GROUND * (ground | other).area
                for other_time, other in newer
            ):
                continue
            newer.append((time, ground))
        kept.append(item)
    return kept


def _with_urls(item: Json, catalog: str) -> Json:
    """Keeps only an item's assets that are at URLs, so no saved copy points at a local file."""
    assets = {
        key: {**asset, "href": url}
        for key, asset in item["assets"].items()
        if (url := stac.remote_href(asset["href"], item, f"{catalog.rstrip('/')}/"))
    }
    return {**item, "assets": assets}


def _require_collection(client: Client, collection: str, name: str) -> None:
    """Raises InputError for an unknown collection, which servers would treat as empty."""
    offered = []
    with suppress(APIError, STACError, STACTypeError, LookupError, ValueError):
        offered = [each.id for each in client.get_collections()]
    if offered and collection not in offered:
        likely = [each for each in offered if "sentinel-2" in each.lower()] or offered
        raise InputError(
            f"{name} has no collection {collection}. "
            f"Give --collection, such as {', '.join(sorted(likely)[:6])}."
        )


@contextmanager
def _translating_errors(name: str) -> Iterator[None]:
    """Turns the library's errors into ours. Its own quote the URL, which may hold a secret."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PystacClientWarning)
            yield
    except APIError as error:
        cause = "the connection failed"
        if status := getattr(error, "status_code", None):
            cause = f"HTTP {status}"
        elif "timed out" in str(error):
            cause = f"no answer in {_TIMEOUT_S} s"
        raise InputError(
            f"{name} cannot be searched ({cause}). Check the address, or try again later."
        ) from None
    except (
        DoesNotConformTo,
        STACError,
        STACTypeError,
        shapely.errors.ShapelyError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ):
        raise InputError(
            f"{name} does not answer as a STAC API that can be searched. "
            "Give --catalog the address of one's landing page."
        ) from None
