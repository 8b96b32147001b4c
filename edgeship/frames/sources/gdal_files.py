"""Opens a frame's file in GDAL, and explains why if that fails."""

import re
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import rasterio

from edgeship.errors import InputError
from edgeship.frames import gdal
from edgeship.frames.deliveries.locations import Location

_DRIVERS = ["GTiff", "JP2OpenJPEG", "NITF", "PNG", "JPEG", "WEBP", "BMP", "GIF"]
# An index can point at any other file or URL, so nothing that is named otherwise is read as one.
_INDEX_DRIVERS = {"vrt": "VRT", "xml": "DIMAP", "dim": "DIMAP", "til": "TIL"}
_NO_SEARCH = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
_PAUSES_S = (0.5, 1.5)
_PATIENCE_S = 60
_FINAL_ANSWER = re.compile(
    r"code: 40[0134]\b|does not exist|credentials|Access ?Denied|No ?Such", re.I
)


@dataclass(frozen=True)
class GdalFile:
    """A file or URL that GDAL can open any number of times. `name` is what messages call it.

    If it `stands_alone`, GDAL does not look for sidecars.
    """

    location: Location
    name: str
    stands_alone: bool = False

    @property
    def path(self) -> str:
        url = self.location.url
        path = self.location.path
        if url and self.location.is_http:
            return f"/vsicurl/{url}"
        if url:
            scheme, _, rest = url.partition("://")
            return f"/vsi{scheme.lower()}/{rest}"
        # An absolute path keeps GDAL from reading a name such as `WMS:…` as an instruction.
        return str(path and path.absolute())

    def open(self) -> Any:
        """Opens a dataset, for use by one thread at a time. A URL is tried three times."""
        started = time.monotonic()
        pauses_s = _PAUSES_S if self.location.url else ()
        for pause_s in pauses_s:
            try:
                return self._open()
            except InputError as error:
                if _FINAL_ANSWER.search(str(error)) or time.monotonic() - started > _PATIENCE_S:
                    raise
            time.sleep(pause_s)
        return self._open()

    def has_sidecars(self) -> bool:
        """Returns whether a URL has metadata or a mask beside it.

        GDAL's own search takes forty requests, during which Python cannot even be interrupted.
        """
        if "?" in str(self.location.url) and self.location.is_http:
            return False  # it is signed for one file
        stem = self.path.rpartition(".")[0]
        for path in (f"{self.path}.aux.xml", f"{self.path}.msk", f"{stem}.IMD"):
            with gdal.calling(**_NO_SEARCH, CPL_VSIL_CURL_NON_CACHED=path) as messages:
                try:
                    rasterio.DatasetReader(path, driver=["GTiff"]).close()
                except gdal.GDAL_ERRORS as error:
                    if _FINAL_ANSWER.search(" ".join([*messages, str(error)])):
                        continue
            return True
        return False

    def clean_message(self, message: str) -> str:
        """Returns one of GDAL's messages on one line, without a URL's password or query."""
        message = message.replace(self.path, self.location.file_name)
        if query := str(self.location.url).partition("?")[2]:
            message = message.replace(query, "")
        message = re.sub(r"(?<=://)[^/\s]*@|(?<=\S)\?\S*", "", message)
        # libtiff gives the row and column of whichever tile this thread read before.
        message = re.sub(r"row \d+, col \d+, (?=tile)", "", message)
        return " ".join(message.split()).rstrip(".")

    def read_error(self, message: str) -> InputError:
        """Returns the error to raise for a read that failed with this message from GDAL."""
        cause = self.clean_message(message)
        if self.location.url:
            problem = f"cannot be fetched ({cause}). Check the address and the access."
        else:
            problem = f"is truncated or damaged ({cause}). Copy or download it again."
        return InputError(f"{self.name} {problem}")

    def _open(self) -> Any:
        ending = self.location.file_name.rpartition(".")[2].lower()
        drivers = [_INDEX_DRIVERS[ending]] if ending in _INDEX_DRIVERS else _DRIVERS
        settings = dict(_NO_SEARCH if self.stands_alone else {})
        options = {}
        if self.location.url:  # GDAL keeps what it has fetched, errors too
            settings["CPL_VSIL_CURL_NON_CACHED"] = self.path
        elif drivers == _DRIVERS:
            # GDAL misreads some world files. With an @, a driver may lack the option.
            options["@GEOREF_SOURCES"] = "PAM,INTERNAL,TABFILE"
        open_path = partial(rasterio.DatasetReader, driver=drivers, **options)
        with gdal.calling(**settings) as messages:
            try:
                dataset = open_path(self.path)
                if not self.location.image:
                    return dataset
                with dataset:
                    images = image_paths(dataset) or [self.path]
                if self.location.image > len(images):
                    raise InputError(
                        f"{self.name} does not exist, as the file ends at #{len(images)}."
                    )
                return open_path(images[self.location.image - 1])
            except UnicodeError as error:
                raise InputError(
                    f"{self.name} has a name that is not UTF-8, which GDAL cannot open. Rename it."
                ) from error
            except gdal.GDAL_ERRORS as error:
                cause = messages[0] if messages and self.location.url else str(error)
                if "not recognized as" in cause:
                    raise InputError(
                        f"{self.name} is not an image of a known format. Give a PNG, JPEG, TIFF, "
                        "JPEG 2000, NITF or VRT file, or the DIM_*.XML or .TIL of a delivery."
                    ) from error
                raise self.read_error(cause) from error


def image_paths(dataset: Any) -> list[str]:
    """Returns GDAL's names for a TIFF's pages or a NITF's segments, or [] if it has only one."""
    if dataset.driver not in ("GTiff", "NITF"):
        return []
    listed = dataset.tags(ns="SUBDATASETS")
    return [listed[f"SUBDATASET_{number}_NAME"] for number in range(1, len(listed) // 2 + 1)]
