"""Decides which bands are red, green and blue, and which one, if any, is alpha."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.deliveries import band_names
from edgeship.frames.deliveries.locations import DnOffset
from edgeship.frames.rows import RowReader
from edgeship.frames.sentinel2 import without_offset
from edgeship.frames.sources.decoders import mask_error
from edgeship.frames.sources.source import Rows, mask_union
from edgeship.geometry import Floats

_Rgb = tuple[int, int, int]
_RGB = ("red", "green", "blue")
_PLANET_PRODUCT = re.compile(r"analytic|bgrn", re.IGNORECASE)
# By band count: PlanetScope's 4-band and 8-band products, and RapidEye's five.
_PLANET_BANDS = {4: (3, 2, 1), 5: (3, 2, 1), 8: (6, 4, 2)}
_MAXAR_PRODUCT = re.compile(r"\d\d[A-Z]{3}\d{8}-[MS]\d[A-Z]{2}")
_MAXAR_BANDS = {4: (3, 2, 1), 8: (5, 3, 2)}
_MASK_BANDS = {"clear", "snow", "shadow", "cloud"}
_AIRBUS_PRODUCT = re.compile(r"^IMG_(PHR|SPOT|PNEO)")
# Blue first is the usual case, so it needs less evidence.
_SURELY_RED_FIRST = -0.3
_SURELY_BLUE_FIRST = 0.05


@dataclass(frozen=True)
class Bands:
    """The bands to read from a frame, counted from 1, and the `source` of that choice.

    may_be_reversed: whether only tags say red, green and blue, in a kind of file whose tags are
    often wrong. Planet and Maxar both deliver blue, green, red and infrared under those tags.
    offset: Sentinel-2's offset, which is subtracted from every value except `nodata`.
    """

    rgb: _Rgb
    source: str
    alpha: int | None = None
    may_be_reversed: bool = False
    offset: DnOffset | None = None
    nodata: float | None = None

    @property
    def to_read(self) -> list[int]:
        return [*self.rgb, self.alpha] if self.alpha else [*self.rgb]

    def colours(self, rows: Rows) -> Rows:
        """Turns rows of the bands `to_read` into RGB rows, with the alpha band as their mask."""
        if self.alpha:
            masked = mask_union(rows.masked, rows.values[..., 3] == 0)
            rows = Rows(rows.values[..., :3], masked, rows.unreadable)
        return self.corrected(rows)

    def corrected(self, rows: Rows) -> Rows:
        """Subtracts Sentinel-2's offset from RGB rows, if there is one."""
        if self.offset and self.offset.dn:
            return without_offset(rows, self.offset.dn, self.nodata)
        return rows


def choose_rgb(reader: RowReader, name: str, file_name: str, given: _Rgb | None) -> Bands:
    """Chooses the bands by --bands, or else by band names, product name, tags or count."""
    header = reader.header
    count = len(header.colours)
    words = [re.findall("[a-z]+", (text or "").lower()) for text in header.descriptions]
    if {word for text in words for word in text} >= _MASK_BANDS:
        raise mask_error(name)
    if given and max(given) > count:
        raise InputError(f"{name} has {count} bands, so it has no band {max(given)}. Mend --bands.")

    alpha = next((n for n, colour in enumerate(header.colours, 1) if "alpha" in colour), None)
    # GDAL tags the fourth band of an 8-bit TIFF as alpha unless told not to, infrared included.
    doubtful = (
        alpha and header.format not in ("PNG", "WEBP", "GIF") and not _is_true_alpha(reader, alpha)
    )
    if doubtful or (given and alpha in given):
        alpha = None

    count_without_alpha = count - 1 if alpha else count
    if given:
        return Bands(given, "--bands", alpha)
    if named := _band_numbers([_colour_named(text) for text in words]):
        return Bands(named, "band names", alpha)
    layers = band_names.described_layers(header.descriptions)
    if reader.is_sentinel_2 and (named := _band_numbers(layers, band_names.RGB)):
        return Bands(named, "band names", alpha)
    if _PLANET_PRODUCT.search(file_name) and count_without_alpha in _PLANET_BANDS:
        return Bands(_PLANET_BANDS[count_without_alpha], "Planet's product name", alpha)
    if _MAXAR_PRODUCT.match(file_name) and count_without_alpha in _MAXAR_BANDS:
        return Bands(_MAXAR_BANDS[count_without_alpha], "Maxar's product name", alpha)
    tagged = _band_numbers(header.colours)
    if tagged and not (doubtful and header.format == "array"):
        is_analytic = count_without_alpha == 4 and header.dtype != np.uint8
        is_airbus = header.format == "DIMAP" or _AIRBUS_PRODUCT.search(file_name)
        in_doubt = tagged == (1, 2, 3) and is_analytic and not is_airbus
        return Bands(tagged, "colour interpretation", alpha, bool(in_doubt))
    if count_without_alpha == 1:
        return Bands((1, 1, 1), "the only band", alpha)
    missing = [layer for layer in band_names.RGB if layer not in layers]
    if (
        reader.is_sentinel_2
        and missing
        and all(layers)
        and not band_names.are_generic_numbers(layers)
    ):
        raise InputError(
            f"{name} has no band {band_names.describe_colours(missing)}. Stack it again with all "
            "three colours, or say which bands stand for them with --bands."
        )
    if count_without_alpha == 3 and not any(map(_colour_named, words)):
        return Bands((1, 2, 3), "their order, as three unnamed bands", alpha)
    raise InputError(
        f"{name} has {count} unnamed bands. Say which are red, green and blue, "
        "for example --bands 3,2,1."
    )


def is_blue_first(patches: Floats, name: str) -> bool:
    """Returns whether the first of three bands is the blue one, and not the red.

    Water is blue, and from water to land, red gains more than blue. Either sign fails in some
    frames, such as those of a muddy river or of cloud, and then the other outweighs it.
    """
    pixels = np.nan_to_num(patches.reshape(-1, 3))
    ranked = pixels[np.argsort(pixels.sum(axis=1))]
    water = ranked[: len(ranked) * 3 // 10 + 1].mean(axis=0)
    gain = ranked[len(ranked) * 9 // 10 :].mean(axis=0) - water
    water = np.maximum(water, 0.02 * gain.mean())  # corrected reflectance can fall below zero
    with np.errstate(all="ignore"):
        by_gain = np.nan_to_num(np.log(gain[2] / gain[0])).clip(-0.5, 0.5)
        blue_evidence = np.log(water[0] / water[2]) + by_gain
    if not (blue_evidence < _SURELY_RED_FIRST or blue_evidence > _SURELY_BLUE_FIRST):
        raise InputError(
            f"{name} has four bands tagged red, green, blue, which are often blue, green, red, and "
            "its pixels do not tell. Give --bands 3,2,1 or --bands 1,2,3."
        )
    return bool(blue_evidence > 0)


def _colour_named(words: list[str]) -> str | None:
    """Returns the colour that the words of a band's description name.

    `Red`, `B4 (red)` and `r` are red. `red edge` and `coastal blue` are other colours.
    """
    if {"edge", "coastal", "i", "infra", "near", "nir", "infrared"} & set(words):
        return "other"
    return next((colour for colour in _RGB if colour in words or words == [colour[0]]), None)


def _band_numbers(colours: Sequence[str | None], wanted: Sequence[str] = _RGB) -> _Rgb | None:
    """Returns the numbers of the three wanted bands, if each occurs exactly once."""
    if any(colours.count(colour) != 1 for colour in wanted):
        return None
    red, green, blue = (colours.index(colour) + 1 for colour in wanted)
    return red, green, blue


def _is_true_alpha(reader: RowReader, band: int) -> bool:
    """Returns whether a band is truly alpha: nearly all its non-zero values are the highest."""
    # The colours are read too, so that the reader's cached sample serves the plan as well.
    bands = range(1, band + 1) if band <= 4 else [band]
    for read in (reader.sample, reader.all_rows):
        probes = (rows.values[::2, ::8, -1] for rows in read(bands))
        lit = np.concatenate(
            [probe[probe != 0][:: probe.size // 20_000 + 1].copy() for probe in probes]
        )
        if len(lit):
            return bool(np.mean(lit == lit.max()) > 0.8)
    return True
