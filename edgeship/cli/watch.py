"""The command `watch`, for a ground station."""

from pathlib import Path
from threading import Event
from typing import Annotated

from click import FloatRange

from edgeship.cli.commands import Argument, Option, unattended
from edgeship.cli.flags import AisFlags, FrameFlags, ModelFlags
from edgeship.cli.stopping import log_in_background, on_stop_signals


@unattended()
def watch(
    inbox: Annotated[Path, Argument(help="The folder in which frames arrive.")],
    outbox: Annotated[
        Path, Option("--output", "-o", metavar="OUTBOX", help="The folder for reports.")
    ],
    model: ModelFlags,
    reading: FrameFlags,
    ais: AisFlags,
    format: Annotated[
        list[str] | None,
        Option(
            metavar="FORMAT",
            help="geojson, gpkg, csv, kml, html, png, jpeg or table; repeat for several.  "
            "[default: geojson]",
        ),
    ] = None,
    chips: Annotated[Path | None, Option(help="A folder for a picture of each ship.")] = None,
    once: Annotated[bool, Option(help="Do what is there now, and end.")] = False,
    redo: Annotated[
        bool, Option(help="Scan again what was finished with another model or other options.")
    ] = False,
    settle: Annotated[
        float,
        Option(kind=FloatRange(0, 86400), help="Seconds for which a file must not have changed."),
    ] = 2.0,
    metrics: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics; on loopback without a host."),
    ] = None,
) -> int:
    """Report on every frame that arrives in a folder."""
    stop = Event()
    with on_stop_signals(stop.set), log_in_background(stop.is_set):
        from edgeship.reports.formats import choose_format
        from edgeship.station import watcher
        from edgeship.station.metrics import Address
        from edgeship.station.settings import WatchSettings

        names = " ".join(format or ()).replace(",", " ").split() or ["geojson"]
        forms = list(dict.fromkeys(map(choose_format, names)))
        pictures = any(form.shows_pictures for form in forms) or bool(chips)
        job = model.job(reading.options(), pictures)
        address = Address.parse(metrics) if metrics else None
        settings = WatchSettings(
            inbox, outbox, job, forms, settle, ais.load(), chips, redo, address
        )
        all_done = watcher.watch(settings, stop, once)
    return 1 if once and not all_done else 0


COMMANDS = (watch,)
