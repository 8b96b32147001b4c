"""An open frame: its source, the plan for it, and the strips that the two give."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.cells import Cell
from edgeship.frames.clouds.cover import CloudCover
from edgeship.frames.clouds.mask_reader import MaskReader
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.options import FrameOptions
from edgeship.frames.plan import ModelChoice, plan_frame
from edgeship.frames.radiometry.daylight import Lighting
from edgeship.frames.reading import Reading
from edgeship.frames.region_reader import reader_for
from edgeship.frames.resampling import scaled
from edgeship.frames.sources.source import Source
from edgeship.frames.strips import Strip, StripMaker
from edgeship.frames.times import as_utc, find_time
from edgeship.geometry import Pixels

_BLANK_STRIP_PX = 4_000_000


class Frame:
    """An open frame, which gives strips for a model.

    `reading` records the plan. Once all strips have been taken, it also records any damage and
    repairs, and `clouds` has the cloud cover.
    """

    def __init__(
        self,
        source: Source,
        location: Location | None,
        options: FrameOptions,
        model: ModelChoice | None,
        threads: int,
    ) -> None:
        self.name = location.name if location else "array"
        file_name = location.file_name if location else ""
        self.source = source
        self._reader = reader_for(source)
        self._threads = threads
        header = source.header
        self.width_px, self.height_px = header.width_px, header.height_px
        stored = header.georeference
        self.georeference = stored if stored and stored.crs else None
        self.plan = plan = plan_frame(self._reader, self.name, file_name, options, model)
        if header.format == "array" and plan.leaves_pixels_alone:
            self._reader.widen_strips()
        time, time_from = header.acquired or find_time(header.tags, file_name)
        if options.time:
            time = as_utc(options.time)
            time_from = "--time"
        tones = [plan.tone, *(zone.tone for zone in plan.zones)]
        files: tuple[Location, ...] = ()
        if location:
            files = location.product.bands if location.product else location.tiles
        offset = plan.bands.offset
        self.clouds = self._new_cover()
        self.reading = Reading(
            format=header.format,
            width_px=self.width_px,
            height_px=self.height_px,
            data_type=header.dtype.name,
            bands=plan.bands.rgb,
            bands_from=plan.bands.source,
            tone="; in a brighter zone, ".join(tone.description for tone in tones),
            validity=self._describe_validity(),
            pixel_size_m=plan.pixel_size_m,
            pixel_size_from=plan.pixel_size_from,
            scanned_size_px=(
                scaled(self.width_px, plan.zoom[0]),
                scaled(self.height_px, plan.zoom[1]),
            ),
            position_from=self.georeference.method if self.georeference else None,
            footprint=self._footprint(),
            time=time,
            time_from=time_from,
            tiles=tuple(file.file_name for file in files) or None,
            hidden_by=plan.hidden_by,
            offset=f"{offset.dn}, from {offset.source}" if offset else None,
            cloud_from=self.clouds.source,
        )

    @property
    def is_worth_reading_ahead(self) -> bool:
        """Whether there is a later strip to decode, and a thread to do it on."""
        is_file = self.source.header.format != "array"
        return self._threads > 1 and is_file and self._reader.has_several_strips

    def strips(self) -> Generator[Strip, None, None]:
        """Yields the frame's strips from the top down."""
        self.clouds = clouds = self._new_cover()
        maker = StripMaker(self.plan, self._threads, clouds)
        counts_px = np.zeros(len(Cell))
        for strip in self._strips(maker):
            counts_px += strip.counts_px
            yield strip
        damage = None
        if lost_px := counts_px[Cell.UNREADABLE]:
            damage = self.source.damage or "lines or columns are blank"
            if lost_px == self.width_px * self.height_px:
                raise InputError(
                    f"{self.name} is truncated or damaged: none of its pixels can be read "
                    f"({damage}). Copy or download it again."
                )
        if clouds.source != self.reading.cloud_from:
            self.reading = replace(self.reading, cloud_from=clouds.source)
        if self.reading.hidden_by and counts_px[Cell.SCANNED] and clouds.share < 1:
            self.reading = replace(self.reading, hidden_by=None)
        stripes = round(maker.destriper.largest_spread, 3)
        if damage or maker.repaired_px or stripes:
            self.reading = replace(
                self.reading,
                repaired_px=maker.repaired_px or None,
                stripes=stripes or None,
                damage=damage,
            )

    def whole(self) -> Pixels:
        """Returns the pixels of all strips in one array. Raises InputError if any are lost."""
        pixels = np.concatenate([strip.pixels for strip in self.strips()])
        if damage := self.reading.damage:
            raise InputError(
                f"{self.name} has parts that cannot be read ({damage}). Copy it again."
            )
        return pixels

    def _new_cover(self) -> CloudCover:
        plan = self.plan
        mask = self.source.cloud_mask
        reader = MaskReader(mask, (self.width_px, self.height_px)) if mask else None
        return CloudCover(plan.cloud_test, self.width_px, plan.pixel_size_m, self.height_px, reader)

    def _strips(self, maker: StripMaker) -> Iterator[Strip]:
        plan = self.plan
        for top, count in self._reader.spans():
            is_outside = plan.areas and not plan.areas.needs_rows(top, count)
            if is_outside or plan.hidden_by == Lighting.NIGHT.value:
                step = max(1, _BLANK_STRIP_PX // self.width_px)
                for first in range(0, count, step):
                    reason = Cell.OUTSIDE if is_outside else Cell.NO_DATA
                    yield from maker.skip(min(step, count - first), reason)
                continue
            done = top
            for rows in self._reader.take(plan.bands.to_read, (top, count)):
                done += len(rows.values)
                yield from maker.push(plan.bands.colours(rows), last=done == self.height_px)
        yield from maker.flush()

    def _describe_validity(self) -> str:
        header = self.source.header
        alpha = self.plan.bands.alpha
        marks = self.plan.no_data.describe(is_float=header.dtype.kind == "f")
        if alpha:
            marks.append(f"alpha band {alpha}")
        if header.has_mask:
            marks.append("the mask")
        return "no data where marked by " + ", ".join(marks)

    def _footprint(self) -> tuple[tuple[float, float], ...] | None:
        if not self.georeference:
            return None
        right, bottom = self.width_px, self.height_px
        lon, lat = self.georeference.to_lonlat([0, right, right, 0], [0, 0, bottom, bottom])
        return tuple(zip(lon.round(7).tolist(), lat.round(7).tolist(), strict=True))
