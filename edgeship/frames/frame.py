"""A frame, with every decision about it taken, and its rows as the model should see them."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import numpy as np

from edgeship.errors import InputError
from edgeship.frames import bands
from edgeship.frames.options import FrameOptions
from edgeship.frames.reading import Reading
from edgeship.frames.resampling import Resampler, scaled, zoom_for
from edgeship.frames.source import Rows, Source, Values
from edgeship.frames.times import as_utc, find_time
from edgeship.frames.tone import Tone, fit_tone, fixed_tone
from edgeship.frames.validity import Tally, either, no_data
from edgeship.geometry import Pixels

if TYPE_CHECKING:
    from edgeship.frames.areas import Areas

MAX_WIDTH_PX, MAX_GPX = 250_000, 20
_STRIP_PX, _STRIP_ROWS = 4_000_000, 256
_SAMPLE_PLACES, _SAMPLE_ROWS, _SAMPLE_PX = 16, 8, 400_000


class Frame:
    """`zoom` is the number of scanned pixels for each of the frame's, in x and in y."""

    def __init__(
        self,
        source: Source,
        name: str,
        file_name: str,
        options: FrameOptions,
        model_m: float | None,
        threads: int,
    ) -> None:
        self.name, self._source, self._threads, self.tally = name, source, threads, Tally()
        header = self._header = source.header
        self.width_px, self.height_px = header.width_px, header.height_px
        self._refuse_the_unreadable()
        stored = header.georeference
        self.georeference = stored if stored and stored.crs else None
        pixel_size_m, pixel_size_from = self._pixel_size(options.gsd_m, model_m)
        self.zoom = zoom_for(name, pixel_size_m, model_m) if model_m else (1.0, 1.0)
        self._bands = bands.choose(header, name, file_name, options.bands, self._sample_band)
        self._toned = header.dtype != np.uint8 or options.scale is not None
        self._tone = fixed_tone(header.dtype, options.scale) or self._fit_tone()
        self.areas = self._choose_areas(options)
        time, time_from = find_time(header.tags, file_name, bool(self.georeference))
        if options.time:
            time, time_from = as_utc(options.time), "--time"
        self.reading = Reading(
            header.format,
            self.width_px,
            self.height_px,
            header.dtype.name,
            self._bands.rgb,
            self._bands.source,
            self._tone.description,
            self._describe_validity(),
            pixel_size_m,
            pixel_size_from,
            (scaled(self.width_px, self.zoom[0]), scaled(self.height_px, self.zoom[1])),
            self.georeference.method if self.georeference else None,
            self._footprint(),
            time,
            time_from,
        )

    @property
    def is_worth_reading_ahead(self) -> bool:
        """Whether there is a later strip to decode, and a thread to do it on."""
        return self._threads > 1 and self._header.format != "array" and len(self._spans()) > 1

    def strips(self) -> Generator[Pixels, None, None]:
        """The frame from the top down, at the model's pixel size. This fills in `tally`."""
        resampler = Resampler(self.width_px, self.zoom, self._threads)
        for top, count in self._spans():
            yield resampler.push(self._strip(top, count))
        if self.tally.unreadable and not (self.tally.scanned or self.tally.masked):
            raise InputError(
                f"{self.name} is truncated or damaged: none of its pixels can be read. "
                "Copy or download it again."
            )
        yield resampler.flush()

    def whole(self) -> Pixels:
        """All strips in one array."""
        pixels = np.concatenate(list(self.strips()))
        if self.tally.unreadable:
            raise InputError(f"{self.name} has blocks that cannot be read. Copy it again.")
        return pixels

    def _spans(self) -> list[tuple[int, int]]:
        """Whole blocks where they are of a fair size, so that none is decoded twice."""
        rows = max(_STRIP_PX // self.width_px, _STRIP_ROWS)
        if (block := self._header.block_rows) <= 2048:
            rows = max(1, rows // block) * block
        return [(top, min(rows, self.height_px - top)) for top in range(0, self.height_px, rows)]

    def _strip(self, top: int, count: int) -> Pixels:
        total = count * self.width_px
        wanted, needed = self.areas.masks(top, count) if self.areas else (None, None)
        if needed is not None and not needed.any():
            self.tally.masked += total
            return np.zeros((count, self.width_px, 3), np.uint8)
        rows = self._read(top, count)
        pixels = self._tone.apply(rows.values)
        if needed is not None:
            rows = rows._replace(masked=either(rows.masked, ~needed))
        if rows.masked is not None and rows.masked.any():
            pixels = np.array(pixels, order="C")
            pixels[rows.masked] = 0
        unreadable = 0 if rows.unreadable is None else int(rows.unreadable.sum())
        self.tally.add(pixels, wanted, unreadable)
        return pixels

    def _read(self, top: int, count: int) -> Rows:
        """Red, green and blue, with all that makes a pixel invalid gathered in `masked`."""
        alpha = self._bands.alpha
        rows = self._source.read([*self._bands.rgb, *([alpha] if alpha else [])], top, count)
        values = rows.values[..., :3]
        masked = either(rows.masked, rows.unreadable)
        masked = either(masked, no_data(values, self._header.nodata, self._toned))
        if alpha:
            masked = either(masked, rows.values[..., 3] == 0)
        return Rows(values, masked, rows.unreadable)

    def _refuse_the_unreadable(self) -> None:
        if self.width_px > MAX_WIDTH_PX or self.width_px * self.height_px > MAX_GPX * 1e9:
            raise InputError(
                f"{self.name} is {self.width_px}×{self.height_px} pixels, over the limit of "
                f"{MAX_WIDTH_PX} across and {MAX_GPX} Gpx in all. Cut it into parts."
            )
        if self._header.dtype.kind not in "uif":
            raise InputError(
                f"{self.name} holds {self._header.dtype.name} values, which are not brightness. "
                "Give an optical image."
            )

    def _pixel_size(
        self, given_m: float | None, model_m: float | None
    ) -> tuple[tuple[float, float], str]:
        if given_m:
            return (given_m, given_m), "--gsd"
        if self.georeference:
            middle = np.array([[self.width_px / 2, self.height_px / 2]])
            across, down = np.hypot(*self.georeference.ground_steps(middle)[0]).round(4).tolist()
            return (across, down), "the georeference"
        if self._header.georeference and model_m:
            raise InputError(
                f"{self.name} has coordinates but does not say in what system. Name it, for "
                "example --crs EPSG:32610, or scan without positions by giving --gsd."
            )
        return (model_m or 1.0, model_m or 1.0), "assumed: the model's, as there is no georeference"

    def _fit_tone(self) -> Tone:
        sample = self._valid_pixels(self._sample_spans())
        # A few rows can miss a patch of data, or the ships that show dark sea not to be 8-bit.
        if len(sample) < 100 or 2 < sample.max() <= 255:
            sample = self._valid_pixels(self._spans())
        return fit_tone(sample)

    def _valid_pixels(self, spans: list[tuple[int, int]]) -> Values:
        parts = []
        for span in spans:
            values, masked, _ = self._read(*span)
            valid = values.reshape(-1, 3)
            if masked is not None and masked.any():
                valid = valid.compress(~masked.ravel(), axis=0)
            parts.append(valid[:: len(valid) * len(spans) // _SAMPLE_PX + 1].copy())
            parts.append(valid[[valid.argmax() // 3] if len(valid) else []])
        return np.concatenate(parts, dtype=self._header.dtype)

    def _sample_band(self, band: int) -> Values:
        """Some of its values that are not zero, from the whole frame if a few rows have none."""
        for spans in (self._sample_spans(), self._spans()):
            strips = (self._source.read([band], *span).values for span in spans)
            lit = (strip[strip != 0] for strip in strips)
            sample = np.concatenate(
                [v[:: len(v) * len(spans) // _SAMPLE_PX + 1].copy() for v in lit]
            )
            if len(sample):
                break
        return sample

    def _sample_spans(self) -> list[tuple[int, int]]:
        """A few rows at even steps, from at most an eighth of a large file's blocks."""
        count = min(max(_SAMPLE_ROWS, self._header.block_rows), 512, self.height_px)
        places = min(_SAMPLE_PLACES, max(self.height_px // (8 * count), 3), self.height_px // count)
        tops = [int((place + 0.5) / places * (self.height_px // count)) for place in range(places)]
        return [(top * count, count) for top in tops]

    def _choose_areas(self, options: FrameOptions) -> "Areas | None":
        if not (options.aoi or options.exclude):
            return None
        if not self.georeference:
            raise InputError(
                f"{self.name} has no georeference, so areas cannot be placed on it. "
                "Leave out --aoi and --exclude."
            )
        from edgeship.frames.areas import Areas

        return Areas(options, self.georeference, (self.width_px, self.height_px))

    def _describe_validity(self) -> str:
        header = self._header
        marks = {
            "black": True,
            f"the value {header.nodata:g}" if header.nodata else "": bool(header.nodata),
            "NaN": header.dtype.kind == "f",
            f"alpha band {self._bands.alpha}": bool(self._bands.alpha),
            "the mask": header.has_mask,
        }
        return "no data where marked by " + ", ".join(mark for mark, used in marks.items() if used)

    def _footprint(self) -> tuple[tuple[float, float], ...] | None:
        if not self.georeference:
            return None
        right, bottom = self.width_px, self.height_px
        lon, lat = self.georeference.to_lonlat([0, right, right, 0], [0, 0, bottom, bottom])
        return tuple(zip(lon.round(7).tolist(), lat.round(7).tolist(), strict=True))
