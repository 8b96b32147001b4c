"""The command `search`."""

import json
import sys
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Annotated

from click import FloatRange

from edgeship.cli.commands import Option
from edgeship.console import say, write_stdout
from edgeship.errors import UsageError, needs_extra
from edgeship.frames.times import as_utc
from edgeship.text_tables import aligned

EARTH_SEARCH = "https://earth-search.aws.element84.com/v1"


def search(
    aoi: Annotated[list[Path], Option(help="A GIS file of the areas; repeat for several.")],
    dates: Annotated[
        str, Option(metavar="FROM/TO", help="The first and last day, in UTC; or one day.")
    ],
    max_cloud: Annotated[
        float,
        Option(
            metavar="PERCENT", kind=FloatRange(0, 100), help="The most cloud over a whole tile."
        ),
    ] = 50,
    catalog: Annotated[str, Option(metavar="URL", help="A STAC API.")] = EARTH_SEARCH,
    collection: Annotated[str, Option(help="The collection to search.")] = "sentinel-2-l2a",
) -> None:
    """List the Sentinel-2 products of an area, for `detect -`."""
    period = _parse_period(dates)
    with needs_extra("search", "Searching a catalogue"):
        from edgeship.frames.deliveries import search as catalogue

    found = catalogue.search(catalog, collection, aoi, period, max_cloud)
    if sys.stdout.isatty():
        rows = []
        for item in found.items:
            cloud = catalogue.cloud_percent(item)
            rows.append(
                {
                    "id": item["id"],
                    "time": item["properties"].get("datetime"),
                    "cloud_percent": None if cloud is None else round(cloud),
                }
            )
        write_stdout(aligned(rows))
    else:
        # An empty answer is a collection too, so that `detect -` can tell it from a failure.
        write_stdout(json.dumps({"type": "FeatureCollection", "features": found.items}) + "\n")
    count = len(found.items)
    noun = "item" if count == 1 else "items"
    line = f"Found {count or 'no'} {noun} of {collection} for the area in {dates}"
    if found.too_cloudy:
        line += (
            f", and left out {found.too_cloudy} with over {max_cloud:g}% cloud (see --max-cloud)"
        )
    say(f"{line}.")


def _parse_period(dates: str) -> tuple[datetime, datetime]:
    """Parses FROM/TO. A day without a time counts from its start, or to its end."""

    def moment(text: str, clock: time) -> datetime:
        try:
            return datetime.combine(date.fromisoformat(text), clock, UTC)
        except ValueError:
            return as_utc(datetime.fromisoformat(text))

    first, slash, last = (part.strip() for part in dates.partition("/"))
    try:
        start, end = moment(first, time.min), moment(last if slash else first, time.max)
    except (ValueError, OverflowError) as error:
        raise UsageError(
            f"--dates takes two days such as 2024-06-01/2024-06-30, not {dates!r}."
        ) from error
    if start > end:
        raise UsageError(f"--dates {dates} ends before it starts. Give the earlier day first.")
    return start, end


COMMANDS = (search,)
