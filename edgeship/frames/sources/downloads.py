"""Downloads the frames and STAC items at http(s) URLs that have to be fetched whole."""

import re
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from urllib.parse import quote, urljoin

import requests

from edgeship.errors import InputError
from edgeship.frames.deliveries import names, stac
from edgeship.frames.deliveries.locations import Location
from edgeship.frames.sources.png_jpeg import is_8_bit_picture

_TIMEOUT_S = 30
_PAUSES_S = (0.2, 1.0, 2.0)
PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_JSON_BLOCK_BYTES = 4096
_AS_STORED = {"Accept-Encoding": "identity"}


def must_download(location: Location) -> bool:
    """Returns whether a URL must be fetched whole, and not read in ranges by GDAL.

    A picture must, since it is decoded whole. So must any file on a server that ignores ranges,
    whose answers GDAL would take for the bytes that it asked for.
    """

    def is_unfit_for_ranges(response: requests.Response) -> bool:
        return response.status_code != 206 or is_8_bit_picture(response.content)

    return bool(_probe(location, is_unfit_for_ranges, Range="bytes=0-31"))


def fetch_json(location: Location, limit_bytes: int) -> bytes | None:
    """Returns the JSON at a URL.

    Returns None if the server denies the request, or if neither the content nor the name is that of
    JSON.
    """

    def content(response: requests.Response) -> bytes | None:
        blocks = response.iter_content(_JSON_BLOCK_BYTES)
        start = next(blocks, b"")
        if stac.starts_as_json(start) or names.may_list_items(location.file_name):
            return b"".join([start, *islice(blocks, limit_bytes // _JSON_BLOCK_BYTES)])
        return None

    return _probe(location, content)


def download(location: Location, folder: Path) -> Path:
    """Downloads a frame's file, with its sidecars unless the URL is signed for that one file."""
    assert location.url is not None
    name = _plain_name(location)
    _save(location, location.url, folder / name)
    for sidecar in names.sidecar_names(name):
        _save_sidecar(location, folder / sidecar)
    return folder / name


def fetch_world_file(location: Location, folder: Path) -> bool:
    """Downloads a URL's world file into the folder, and returns whether there was one."""
    sidecars = names.world_file_names(_plain_name(location))
    return any(_save_sidecar(location, folder / sidecar) for sidecar in sidecars)


def _probe[Result](
    location: Location, use: Callable[[requests.Response], Result], **headers: str
) -> Result | None:
    """Requests the URL, with retries, and returns what `use` makes of the response.

    Returns None if the server denies it. That case is left to GDAL, which has settings of its own
    for certificates and for logging in.
    """
    assert location.url is not None
    for pause_s in (0, *_PAUSES_S):
        time.sleep(pause_s)
        try:
            with _get(location.url, **headers) as response:
                if response.status_code not in PASSING_FAULTS:
                    return use(response) if response.ok else None
                cause = f"HTTP {response.status_code}"
        except requests.exceptions.SSLError:
            return None
        except requests.Timeout as error:
            raise _fetch_error(location, _cause(error)) from None
        except requests.RequestException as error:
            cause = _cause(error)
    raise _fetch_error(location, cause)


def _plain_name(location: Location) -> str:
    return re.sub(r"[/\0]|^\.+", "_", location.file_name)[-200:] or "frame"


def _save_sidecar(location: Location, path: Path) -> bool:
    url = str(location.url)
    if "?" in url or location.stands_alone:
        return False
    return _save(location, urljoin(url, f"./{quote(path.name)}"), path, is_sidecar=True)


def _save(location: Location, url: str, path: Path, is_sidecar: bool = False) -> bool:
    """Saves a URL to a file, with retries. Returns False for a sidecar that the server lacks.

    Some servers say that with an HTML page, and some by denying access.
    """
    for pause_s in (0, *_PAUSES_S):
        time.sleep(pause_s)
        try:
            with _get(url) as response:
                is_page = "html" in response.headers.get("Content-Type", "")
                if response.status_code in PASSING_FAULTS:
                    cause = f"HTTP {response.status_code}"
                    continue
                if is_sidecar and (is_page or not response.ok):
                    return False
                if not response.ok:
                    raise _fetch_error(location, f"HTTP {response.status_code}")
                with path.open("wb") as file:
                    file.writelines(response.iter_content(1 << 20))
                return True
        except requests.RequestException as error:
            cause = _cause(error)
    raise _fetch_error(location, f"{path.name}: {cause}" if is_sidecar else cause)


def _get(url: str, **headers: str) -> requests.Response:
    return requests.get(url, headers=_AS_STORED | headers, stream=True, timeout=_TIMEOUT_S)


def _cause(error: requests.RequestException) -> str:
    """Describes a failed request without its URL, which may hold a password or a signature."""
    if isinstance(error, requests.Timeout):
        return f"no answer in {_TIMEOUT_S} s"
    if isinstance(error, ValueError):
        return "it is not a valid URL"
    return "the connection failed"


def _fetch_error(location: Location, cause: str) -> InputError:
    return InputError(
        f"{location.name} cannot be fetched ({cause}). Check the address and the access."
    )
