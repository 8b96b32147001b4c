"""Which bands are red, green and blue, and which one, if any, is alpha."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeship.errors import InputError
from edgeship.frames.source import Header, Values

_RGB = ("red", "green", "blue")
_PLANET_PRODUCT = re.compile(r"analytic|bgrn", re.IGNORECASE)
# By band count: PlanetScope's 4-band and 8-band products, and RapidEye's five.
_PLANET_BANDS = {4: (3, 2, 1), 5: (3, 2, 1), 8: (6, 4, 2)}
_MASK_BANDS = {"clear", "snow", "shadow", "cloud"}


@dataclass(frozen=True)
class Bands:
    rgb: tuple[int, int, int]
    source: str
    alpha: int | None = None


def choose(
    header: Header,
    name: str,
    file_name: str,
    given: tuple[int, int, int] | None,
    sample: Callable[[int], Values],
) -> Bands:
    """`sample` reads some of a band's values that are not zero."""
    count = len(header.colours)
    words = [re.findall("[a-z]+", (text or "").lower()) for text in header.descriptions]
    if {word for text in words for word in text} >= _MASK_BANDS:
        raise mask_error(name)
    if given and max(given) > count:
        raise InputError(f"{name} has {count} bands, so it has no band {max(given)}. Mend --bands.")

    alpha = next((n for n, colour in enumerate(header.colours, 1) if "alpha" in colour), None)
    # GDAL tags the fourth band of an 8-bit TIFF as alpha unless told not to, infrared included.
    doubtful = alpha and header.format not in ("PNG", "WEBP", "GIF") and not _is_mask(sample(alpha))
    if doubtful or (given and alpha in given):
        alpha = None

    if given:
        return Bands(given, "--bands", alpha)
    if named := _find([_colour_named(text) for text in words]):
        return Bands(named, "band names", alpha)
    if _PLANET_PRODUCT.search(file_name) and count - bool(alpha) in _PLANET_BANDS:
        return Bands(_PLANET_BANDS[count - bool(alpha)], "Planet's product name", alpha)
    if (tagged := _find(header.colours)) and not (doubtful and header.format == "array"):
        return Bands(tagged, "colour interpretation", alpha)
    if count - bool(alpha) == 1:
        return Bands((1, 1, 1), "the only band", alpha)
    if count - bool(alpha) == 3 and not any(map(_colour_named, words)):
        return Bands((1, 2, 3), "their order, as three unnamed bands", alpha)
    raise InputError(
        f"{name} has {count} unnamed bands. Say which are red, green and blue, "
        "for example --bands 3,2,1."
    )


def mask_error(name: str) -> InputError:
    return InputError(f"{name} is a usable-data mask, not a scene. Give the image beside it.")


def _colour_named(words: list[str]) -> str | None:
    """`Red`, `B4 (red)` and `r` are red; `red edge` and `coastal blue` are other colours."""
    if {"edge", "coastal", "i", "infra", "near", "nir", "infrared"} & set(words):
        return "other"
    return next((colour for colour in _RGB if colour in words or words == [colour[0]]), None)


def _find(colours: Sequence[str | None]) -> tuple[int, int, int] | None:
    if any(colours.count(colour) != 1 for colour in _RGB):
        return None
    return colours.index("red") + 1, colours.index("green") + 1, colours.index("blue") + 1


def _is_mask(lit: Values) -> bool:
    """Wherever an alpha band is not clear, nearly all of it is opaque."""
    return not len(lit) or bool(np.mean(lit == lit.max()) > 0.8)
