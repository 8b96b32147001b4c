"""The plan for a frame: every decision about it, taken before any of it is scanned."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from edgeship.errors import InputError
from edgeship.forks import no_fork
from edgeship.frames import sentinel2
from edgeship.frames.clouds.estimate import CloudTest, fitted_test, picture_test
from edgeship.frames.geo.ground_track import GroundTrack
from edgeship.frames.options import FrameOptions
from edgeship.frames.radiometry import daylight, tone
from edgeship.frames.radiometry.bands import Bands, choose_rgb, is_blue_first
from edgeship.frames.radiometry.daylight import Lighting
from edgeship.frames.radiometry.reflectance import reflectance_tone
from edgeship.frames.radiometry.sample import (
    check_picture,
    sample_patches,
    subsample_rows,
    subsample_with_brightest,
)
from edgeship.frames.radiometry.tone import Tone, Units
from edgeship.frames.radiometry.validity import LONGEST_HULL_M, NoData, find_fills, find_outlier
from edgeship.frames.radiometry.zones import Zone, find_floors, map_zones
from edgeship.frames.reading import ASSUMED_SIZE, TRACK
from edgeship.frames.resampling import scaled, zoom_for
from edgeship.frames.rows import RowReader
from edgeship.frames.sources.source import MAX_WIDTH_PX, FrameHeader, Rows
from edgeship.geometry import Floats
from edgeship.preprocessing import Preprocessing, ToneName

if TYPE_CHECKING:
    from edgeship.frames.geo.areas import Areas

_FEWEST_PATCHES = 16

ModelChoice = Preprocessing | Callable[[tuple[float, float] | None], Preprocessing]
"""What a model needs, or a function that chooses that by the frame's pixel size, if it has one."""


@dataclass(frozen=True)
class FramePlan:
    """The decisions that turn a frame's rows of values into strips for a model.

    zoom: the number of scanned pixels for each of the frame's, in x and in y.
    zones: the parts of an uneven mosaic that have a tone of their own.
    hidden_by: what leaves nothing to be seen in the frame, if anything does.
    """

    width_px: int
    pixel_size_m: tuple[float, float]
    pixel_size_from: str
    zoom: tuple[float, float]
    model: Preprocessing | None
    bands: Bands = Bands((1, 2, 3), "their order")  # noqa: RUF009
    no_data: NoData = NoData()  # noqa: RUF009
    tone: Tone = tone.UNCHANGED
    zones: Sequence[Zone] = ()
    hidden_by: str | None = None
    areas: "Areas | None" = None
    cloud_test: CloudTest = picture_test()  # noqa: RUF009

    def asks_for(self, name: ToneName) -> bool:
        """Returns whether the model asks for this tone."""
        return self.model is not None and self.model.tone == name

    @property
    def keeps_values(self) -> bool:
        """Whether the values need no tone curve, and only black marks no data."""
        marks = self.no_data
        has_fills = marks.undeclared or marks.declared or marks.black
        return self.tone.curve is None and not (self.zones or has_fills)

    @property
    def leaves_pixels_alone(self) -> bool:
        """Whether the strips can be the source's own rows, with no copy made."""
        is_rgb = self.bands.rgb == (1, 2, 3) and not self.bands.alpha
        return self.keeps_values and self.zoom == (1, 1) and is_rgb


def plan_lines(
    name: str,
    width_px: int,
    options: FrameOptions,
    model: Preprocessing,
    track: GroundTrack | None = None,
) -> FramePlan:
    """Makes the plan for a sensor's RGB lines, of which no sample can be taken beforehand."""
    size_m, size_from = _stated_size(None, options.gsd_m)
    if track:
        size_m = track.pixel_size_m
        size_from = TRACK
        across, along = size_m
        if options.gsd_m and not 0.8 * min(size_m) < options.gsd_m < 1.25 * max(size_m):
            raise InputError(
                f"The track gives pixels of {across:.3g} × {along:.3g} m, and --gsd is "
                f"{options.gsd_m:g}. Check the track and --width, or leave out --gsd."
            )
    plan = _plan_for_size(name, width_px, size_m, size_from, model)
    plan = replace(plan, cloud_test=picture_test(*options.scale or ()))
    return replace(plan, tone=tone.given_tone(np.dtype(np.uint8), options.scale) or plan.tone)


def plan_frame(
    reader: RowReader, name: str, file_name: str, options: FrameOptions, choice: ModelChoice | None
) -> FramePlan:
    """Makes the plan for a frame from its header and a sample of its pixels.

    `choice` is the model's preprocessing, or a function that picks it by the pixel size. With
    None, the frame keeps its own pixel size.
    """
    header = reader.header
    header.refuse_if_too_large(name)
    if header.dtype.kind not in "uif":
        raise InputError(
            f"{name} holds {header.dtype.name} values, which are not brightness. "
            "Give an optical image."
        )
    size_m, size_from = _stated_size(header, options.gsd_m)
    model = choice(size_m) if callable(choice) else choice
    if model and header.georeference and not size_m:
        raise InputError(
            f"{name} has coordinates but does not say in what system. Name it, for "
            "example --crs EPSG:32610, or scan without positions by giving --gsd."
        )
    plan = _plan_for_size(name, header.width_px, size_m, size_from, model)
    hull_px = round(LONGEST_HULL_M / (plan.pixel_size_m[0] if model or options.gsd_m else 3))
    if areas := _areas(name, header, options):
        reader.confine(areas)
    no_data = NoData(header.nodata, hull_px=hull_px)
    if reader.is_sentinel_2:
        no_data = replace(no_data, declared=header.nodata or 0, zero_is_missing=True)
    plan = replace(
        plan,
        areas=areas,
        bands=choose_rgb(reader, name, file_name, options.bands),
        no_data=no_data,
    )
    if plan.areas and not plan.areas.needs_rows(0, header.height_px):
        return replace(plan, tone=Tone("none, as the frame lies outside the areas"))
    return _with_radiometry(plan, reader, name, options.scale)


def _plan_for_size(
    name: str,
    width_px: int,
    size_m: tuple[float, float] | None,
    size_from: str,
    model: Preprocessing | None,
) -> FramePlan:
    """Starts a plan, with the pixel size and the zoom."""
    assumed_m = model.pixel_size_m if model else 1.0
    size_m = size_m or (assumed_m, assumed_m)
    zoom = zoom_for(name, size_m, model) if model else (1.0, 1.0)
    if scaled(width_px, zoom[0]) > MAX_WIDTH_PX:
        raise InputError(
            f"{name} would be {scaled(width_px, zoom[0])} pixels across at the model's pixel size, "
            f"over the limit of {MAX_WIDTH_PX}. Cut it into parts."
        )
    return FramePlan(width_px, size_m, size_from, zoom, model)


def _stated_size(
    header: FrameHeader | None, given_m: float | None
) -> tuple[tuple[float, float] | None, str]:
    """Returns the pixel size that the user or the file states, if any, and its source."""
    if given_m:
        return (given_m, given_m), "--gsd"
    if header and (size_m := header.pixel_size_m()):
        return size_m, "the georeference"
    return None, ASSUMED_SIZE


def _areas(name: str, header: FrameHeader, options: FrameOptions) -> "Areas | None":
    if not (options.aoi or options.exclude):
        return None
    if not (header.georeference and header.georeference.crs):
        raise InputError(
            f"{name} has no georeference, so areas cannot be placed on it. "
            "Leave out --aoi and --exclude."
        )
    with no_fork():
        from edgeship.frames.geo.areas import Areas

    return Areas(options, header.georeference, (header.width_px, header.height_px))


def _with_radiometry(
    plan: FramePlan, reader: RowReader, name: str, scale: tuple[float, float] | None
) -> FramePlan:
    """Adds all that only the pixels can tell: fills, the order of bands, the tone and its zones."""
    header = reader.header
    bands = plan.bands
    sample = list(
        subsample_rows(map(bands.colours, reader.sample(bands.to_read)), reader.sampled_rows)
    )
    if reader.is_sentinel_2 and not scale:
        offset = sentinel2.choose_offset(header, bands.rgb, sample_patches(sample, plan.no_data))
        bands = replace(bands, offset=offset, nodata=header.nodata)
        plan = replace(plan, bands=bands)
        sample = list(map(bands.corrected, sample))
    is_8_bit = header.dtype == np.uint8
    units = _units(header, bands)
    if is_8_bit and units.are_plain and not (scale or plan.asks_for("reflectance")):
        check = check_picture(sample)
        if check.is_well_lit and not (check.may_be_hazy and plan.asks_for("dehazed")):
            if check.has_flat_grey:
                return replace(plan, no_data=_with_fills(plan.no_data, sample))
            return plan

    no_data = _with_fills(plan.no_data, sample)
    patches = sample_patches(sample, no_data)
    if not scale and _is_sample_too_poor(patches, is_8_bit):
        sample = subsample_with_brightest(_all_rows(reader, bands), header.height_px, no_data)
        no_data = _with_fills(no_data, sample)
        patches = sample_patches(sample, no_data)
    if not is_8_bit and (outlier := find_outlier(patches)):
        no_data = replace(no_data, outlier=outlier)
        patches = sample_patches(sample, no_data)
    plan = replace(plan, no_data=no_data)
    if not len(patches):
        return replace(plan, tone=tone.given_tone(header.dtype, scale) or tone.FOR_NO_DATA)
    if bands.may_be_reversed and is_blue_first(units.apply(patches), name):
        source = "their pixels, which belie the colour interpretation"
        no_data = replace(no_data, outlier=no_data.outlier and no_data.outlier[::-1])
        bands = replace(bands, rgb=(3, 2, 1), source=source, may_be_reversed=False)
        plan = replace(plan, bands=bands, no_data=no_data)
        patches = patches[..., ::-1]
        sample = [r._replace(values=r.values[..., ::-1]) for r in sample]
        units = _units(header, plan.bands)
    if scale:
        plan = replace(plan, cloud_test=picture_test(*scale))
        return replace(plan, tone=tone.given_tone(header.dtype, scale) or plan.tone)
    return _with_tone(plan, reader, sample, patches, units)


def _with_tone(
    plan: FramePlan, reader: RowReader, sample: Sequence[Rows], patches: Floats, units: Units
) -> FramePlan:
    """Adds the tone curve, its zones and the cloud test, or records that nothing can be seen."""
    header = reader.header
    no_data = plan.no_data
    is_8_bit = header.dtype == np.uint8
    stretch = None
    if units.are_plain:
        stretch = 1 if is_8_bit else tone.picture_stretch(patches)
    fits_8_bits = header.dtype.kind != "f" and 0 <= np.nanmin(patches) <= np.nanmax(patches) <= 255
    if fits_8_bits and reader.is_sentinel_2 and not is_8_bit:
        stretch = None  # clear sea reflects no more than this
    elif stretch or fits_8_bits:
        level = stretch or 1
        light = daylight.classify_lighting(patches / level, sample, level, no_data.hull_px)
        if light == Lighting.GLARE:  # still scanned, since cloud is as white and may have gaps
            plan = replace(plan, hidden_by=light.value)
            stretch = level
        if light == Lighting.NIGHT:
            return replace(
                plan, tone=Tone(f"none, because of {light.value}"), hidden_by=light.value
            )
        if light == Lighting.PATCH:
            no_data = replace(no_data, black=daylight.DARKEST_DAY * level, is_clipped=True)
            plan = replace(plan, no_data=no_data)
            patches = sample_patches(sample, no_data)
    test = picture_test(0, 255 * stretch) if stretch else fitted_test(patches, units)
    plan = replace(plan, cloud_test=test)
    if stretch and plan.asks_for("dehazed") and (dehazing := tone.dehazing_tone(patches, stretch)):
        return replace(plan, tone=dehazing)
    if plan.asks_for("reflectance") and (calibrated := reflectance_tone(patches, units, stretch)):
        return replace(plan, tone=calibrated, no_data=replace(no_data, is_clipped=bool(stretch)))
    choose = partial(tone.choose_tone, units=units, stretch=stretch, is_8_bit=is_8_bit)
    plan = replace(plan, tone=choose(patches))
    if not plan.tone.is_fitted:
        return plan
    plan = replace(plan, no_data=replace(no_data, is_clipped=bool(stretch)))
    if not reader.may_read_twice:
        return plan
    if floors := find_floors(patches, plan.tone, units, bool(stretch)):
        all_rows = partial(_all_rows, reader, plan.bands)
        size_px = (header.width_px, header.height_px)
        darkest, zones = map_zones(all_rows, size_px, floors, plan.no_data, choose)
        plan = replace(plan, tone=darkest or plan.tone, zones=zones)
        if zones and not stretch:
            plan = replace(plan, cloud_test=fitted_test(patches, units, [z.floor for z in zones]))
    return plan


def _all_rows(reader: RowReader, bands: Bands) -> Iterator[Rows]:
    return map(bands.colours, reader.all_rows(bands.to_read))


def _units(header: FrameHeader, bands: Bands) -> Units:
    if not header.scales or bands.offset:
        return Units()
    scales = [header.scales[band - 1] or 1 for band in bands.rgb]
    return Units(scales, [header.offsets[band - 1] for band in bands.rgb])


def _with_fills(no_data: NoData, sample: Sequence[Rows]) -> NoData:
    fills = find_fills([rows.values for rows in sample])
    return replace(no_data, fills=tuple(fill for fill in fills if fill != no_data.declared))


def _is_sample_too_poor(patches: Floats, is_8_bit: bool) -> bool:
    """Returns whether the sample is too poor to decide on, so that all rows must be read.

    A few rows can miss a patch of data, the lit part of a frame, or the ships that show that dark
    sea is not an 8-bit picture.
    """
    if len(patches) < _FEWEST_PATCHES:
        return True
    return daylight.is_nearly_all_dark(patches) if is_8_bit else bool(2 < np.nanmax(patches) <= 255)
