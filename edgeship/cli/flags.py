"""Flags that several commands share, in groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from edgeship.cli.commands import Option
from edgeship.console import say
from edgeship.errors import UsageError, needs_extra
from edgeship.frames.options import FrameOptions
from edgeship.frames.times import as_utc
from edgeship.scan.settings import ModelSettings

if TYPE_CHECKING:
    from edgeship.downlink.messages import ByteBudget
    from edgeship.downlink.writer import DownlinkWriter
    from edgeship.jobs.job import Job
    from edgeship.reports.ais import Ais
    from edgeship.reports.writer import ReportWriter


Threads = Annotated[int | None, Option(help="Threads to compute on.  [default: one for each core]")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
FormatName = Annotated[
    str | None,
    Option(
        "--format",
        metavar="FORMAT",
        help="geojson, gpkg, csv, kml, html, png, jpeg or table; for segment, masks or kaggle.",
    ),
]


def parse_numbers[Number: (int, float)](text: str | None, kind: type[Number], flag: str) -> Any:
    """Parses `3,2,1` into a tuple, whose length is checked where it is used."""
    try:
        return None if text is None else tuple(map(kind, text.split(",")))
    except ValueError as error:
        raise UsageError(f"{flag} takes numbers with commas between them, not {text!r}.") from error


@dataclass(frozen=True)
class EngineFlags:
    """The flags for how any model is run, and which of its detections are kept."""

    engine: Annotated[
        str, Option(help="auto, native, native-cuda, onnxruntime, cuda or tensorrt.")
    ] = "auto"
    precision: Annotated[
        str | None, Option(help="int8, fp16 or fp32.  [default: the engine's]")
    ] = None
    threshold: Annotated[
        float | None, Option(help="The lowest score to seek and report.  [default: the model's]")
    ] = None
    threads: Threads = None
    min_length_m: Annotated[
        float | None, Option("--min-length", metavar="METRES", help="Leave out shorter vessels.")
    ] = None


@dataclass(frozen=True)
class ModelFlags(EngineFlags):
    """The engine's flags, and those that choose a detector's model and how it screens."""

    model: Annotated[
        str | None,
        Option(
            help="A shipped model, or the folder of a bundle.  "
            "[default: ships or ships-10m, by the pixel size]"
        ),
    ] = None
    exhaustive: Annotated[
        bool, Option(help="Score every window with the verifier; use no screener.")
    ] = False
    stride_px: Annotated[
        int | None,
        Option("--stride", help="With --exhaustive, in pixels.  [default: 1/8 of a chip]"),
    ] = None

    def job(self, options: FrameOptions, pictures: bool = False) -> "Job":
        from edgeship.jobs.job import Job

        return Job(ModelSettings(**vars(self)), options, pictures)


@dataclass(frozen=True)
class PixelFlags:
    """The flags for a frame's pixel size, bands and tone, which need no georeference."""

    gsd: Annotated[float | None, Option(help="The size of a pixel on the ground, in metres.")] = (
        None
    )
    bands: Annotated[str | None, Option(metavar="R,G,B", help="Band numbers, counted from 1.")] = (
        None
    )
    scale: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="The values that become black and white.")
    ] = None

    def options(self) -> FrameOptions:
        bands, scale = (
            parse_numbers(self.bands, int, "--bands"),
            parse_numbers(self.scale, float, "--scale"),
        )
        return FrameOptions(self.gsd, bands, scale)


@dataclass(frozen=True)
class FrameFlags(PixelFlags):
    """The pixel flags, and those for a frame's areas, coordinate system and time."""

    aoi: Annotated[
        list[Path] | None, Option(help="A GIS file of the only areas to scan; repeat for several.")
    ] = None
    exclude: Annotated[
        list[Path] | None,
        Option(help="A GIS file of areas and points to leave out; repeat for several."),
    ] = None
    crs: Annotated[str | None, Option(help="The coordinate system, if the file names none.")] = None
    time: Annotated[
        str | None, Option(help="When the frame was taken, in ISO 8601; UTC by default.")
    ] = None

    @property
    def area_files(self) -> list[Path]:
        return [*(self.aoi or ()), *(self.exclude or ())]

    def options(self) -> FrameOptions:
        for areas in self.area_files:
            from edgeship.frames.geo.areas import load_areas

            load_areas(areas)  # a bad file is one error, not one for every frame
        time = parse_time(self.time, "--time")
        return replace(
            super().options(), aoi=self.aoi, exclude=self.exclude, crs=self.crs, time=time
        )


@dataclass(frozen=True)
class OutputFlags:
    """The flags for where reports and chips are written, and in what format."""

    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file, whose ending gives the format; or a folder, ending in /, for a file a "
            "frame.  [default: a table on a terminal, GeoJSON in a pipe]",
        ),
    ] = None
    format: FormatName = None
    chips: Annotated[Path | None, Option(help="A folder for a picture of each ship.")] = None

    def writer(
        self,
        frames: Sequence[str],
        protected: Iterable[Path | None],
        has_masks: bool = False,
        downlink: Path | None = None,
    ) -> "ReportWriter":
        from edgeship.reports.writer import ReportWriter

        return ReportWriter(
            self.output, self.format, self.chips, frames, protected, has_masks, downlink
        )


@dataclass(frozen=True)
class LabelFlags:
    """The flag that says which classes of a labelled data set are ships."""

    classes: Annotated[
        list[str] | None,
        Option(
            metavar="NAME,…",
            help="The classes of labelled frames that are ships.  [default: by their names]",
        ),
    ] = None

    @property
    def names(self) -> list[str]:
        return [name.strip() for text in self.classes or () for name in text.split(",") if name]


@dataclass(frozen=True)
class AisFlags:
    """The flags for the AIS records that detections are matched with."""

    ais: Annotated[
        list[Path] | None,
        Option(help="A file or folder of AIS to match ships with; repeat for several."),
    ] = None
    ais_dates: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="How to read AIS dates such as 01/02/2024.")
    ] = None

    def files(self) -> list[Path]:
        if not self.ais:
            return []
        with needs_extra("ais", "AIS matching"):
            from edgeship.ais.files import list_files
        return list_files(self.ais)

    def load(self) -> "Ais | None":
        if not self.ais:
            return None
        with needs_extra("ais", "AIS matching"):
            from edgeship.reports.ais import Ais
        ais = Ais(self.ais, self.ais_dates)
        for note in ais.notes:
            say(note)
        return ais


@dataclass(frozen=True)
class DownlinkFlags:
    """The flags for the file of downlink packets and its byte budget."""

    downlink: Annotated[Path | None, Option(help="A file to write downlink packets to.")] = None
    budget_bytes: Annotated[int | None, Option(help="The most that the packets may take.")] = None
    packet_bytes: Annotated[int, Option(help="The largest packet.")] = 256

    def budget(self) -> "ByteBudget | None":
        if (self.downlink is None) != (self.budget_bytes is None):
            raise UsageError("--downlink and --budget-bytes go together. Give both.")
        if self.budget_bytes is None:
            return None
        from edgeship.downlink.messages import ByteBudget

        return ByteBudget(self.budget_bytes, self.packet_bytes)

    def writer(self, frame_count: int) -> "DownlinkWriter | None":
        budget = self.budget()
        if not budget or not self.downlink:
            return None
        from edgeship.downlink.writer import DownlinkWriter

        return DownlinkWriter(self.downlink, budget, frame_count)


def parse_time(text: str | None, flag: str) -> datetime | None:
    """Parses a time in ISO 8601, which is in UTC unless it names a zone."""
    if text is None:
        return None
    try:
        if len(text) <= len("2024-03-01"):
            raise ValueError("a date alone is not a time")
        return as_utc(datetime.fromisoformat(text))
    except (ValueError, OverflowError) as error:
        raise UsageError(
            f"{flag} takes a time such as 2024-03-01T18:09:01Z, not {text!r}."
        ) from error
