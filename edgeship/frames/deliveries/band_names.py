"""Recognises Sentinel-2's layers in file names, STAC asset keys and band descriptions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

RGB = ("B04", "B03", "B02")
TRUE_COLOUR = "TCI"
SCL = "SCL"

# STAC's common names, Earth Search's asset keys, and Copernicus Browser's layers.
_ALIASES = {
    "coastal": "B01", "blue": "B02", "green": "B03", "red": "B04", "rededge1": "B05",
    "rededge2": "B06", "rededge3": "B07", "nir": "B08", "nir08": "B8A", "nir09": "B09",
    "cirrus": "B10", "swir16": "B11", "swir22": "B12", "visual": TRUE_COLOUR,
    "true_color": TRUE_COLOUR, "cloud": "CLD", "snow": "SNW",
}  # fmt: skip
_NUMBER = "B0?[1-9]|B1[0-2]|B8A"
_LAYER = rf"(?P<layer>{_NUMBER}|TCI|SCL|AOT|WVP|PVI|CLD|SNW|{'|'.join(_ALIASES)})"
_SIZE = r"(?:[_-](?P<size>[126]0)m)?"
_KEY = re.compile(_LAYER + _SIZE, re.IGNORECASE)
_FILE = re.compile(
    rf"(?P<prefix>(?:.*[_. -])?){_LAYER}{_SIZE}(?:_\(Raw\))?"
    r"(?P<tail>(?:[_. -].*)?)(?P<ending>\.(?:tiff?|jp2))",
    re.IGNORECASE,
)
_IN_A_DESCRIPTION = re.compile(rf"(?<![a-z\d])({_NUMBER}|SCL)(?![a-z\d])", re.IGNORECASE)
_ESA_PREFIX = re.compile(r"T\d\d[A-Z]{3}_|S2[A-D]_")
_BROWSER_PREFIX = re.compile(r".*Sentinel-2_L(?:1C|2A)_")
_MOST_GENERIC_BANDS = 8


class ProductLayer(NamedTuple):
    """One layer of a Sentinel-2 product.

    `name` is ESA's, such as `B02` or `SCL`. `size_m` is 10 unless a coarser size is stated.
    """

    name: str
    size_m: int


class BandFile(NamedTuple):
    """The parts of a band file's name.

    `word` is the layer as the name spells it, `tail` is any text after the layer and its size, and
    `ending` is the file extension.
    """

    prefix: str
    word: str
    layer: ProductLayer
    tail: str
    ending: str

    @property
    def is_surely_sentinel_2(self) -> bool:
        if self.prefix or self.tail:
            return bool(_ESA_PREFIX.search(self.prefix) or browser_prefix(self.prefix))
        return self.word in (*RGB, TRUE_COLOUR, SCL)

    @property
    def product_name(self) -> str:
        """The name for all of the product's files together, such as `T33TWL_…_Bnn.jp2`."""
        return f"{self.prefix}Bnn{self.tail}{self.ending}"


def asset_layer(key: str) -> ProductLayer | None:
    """Returns the layer that a STAC asset's key names, such as `red`, `B04` or `B04_10m`."""
    return _layer(found) if (found := _KEY.fullmatch(key)) else None


def band_file(name: str) -> BandFile | None:
    """Splits a file name into its parts, or returns None if it names no layer."""
    if not (found := _FILE.fullmatch(name)):
        return None
    return BandFile(found["prefix"], found["layer"], _layer(found), found["tail"], found["ending"])


def described_layers(descriptions: Sequence[str | None]) -> list[str | None]:
    """Returns the layer that each band's description names, such as `B02` or `SCL`, or None."""
    found = (_IN_A_DESCRIPTION.search(text or "") for text in descriptions)
    return [_esa_name(word[1]) if word else None for word in found]


def are_generic_numbers(layers: Sequence[str | None]) -> bool:
    """Returns whether the names are just B1, B2 and so on up to a few, as any sensor's may be."""
    named = list(filter(None, layers))
    in_sequence = [f"B{number:02}" for number in range(1, len(named) + 1)]
    return len(named) <= _MOST_GENERIC_BANDS and named == in_sequence


def describe_colours(layers: Sequence[str]) -> str:
    """Formats colour layers for a message, as in `B03 (green) and B02 (blue)`."""
    colours = {layer: colour for colour, layer in _ALIASES.items()}
    *others, last = (f"{layer} ({colours[layer]})" for layer in layers)
    return f"{', '.join(others)} and {last}" if others else last


def browser_prefix(name: str) -> str | None:
    """Returns the prefix that the files of one Copernicus Browser download share, if any."""
    return found[0] if (found := _BROWSER_PREFIX.match(name)) else None


def scl_paths(name: str) -> list[str]:
    """Returns the paths that the SCL may have, relative to a band or true-colour file."""
    file = band_file(name)
    if not file or file.layer.name not in (*RGB, TRUE_COLOUR):
        return []
    endings = dict.fromkeys([file.ending, ".tif", ".jp2"])
    places = [
        ("", "SCL"), ("", "scl"), ("", "SCL_20m"), ("", "SCL_10m"), ("", "SCL_(Raw)"),
        ("../R20m/", "SCL_20m"), ("../R20m/", "SCL"), ("", "SCL_60m"), ("../R60m/", "SCL_60m"),
    ]  # fmt: skip
    return [
        f"{folder}{file.prefix}{word}{file.tail}{ending}"
        for folder, word in places
        for ending in endings
    ]


def _layer(found: re.Match[str]) -> ProductLayer:
    return ProductLayer(_esa_name(found["layer"]), int(found["size"] or 10))


def _esa_name(word: str) -> str:
    return _ALIASES.get(word.lower()) or re.sub(r"^B(\d)$", r"B0\1", word.upper())
