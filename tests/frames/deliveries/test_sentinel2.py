"""Sentinel-2's products in each form in which they are delivered. Every server is on loopback."""

import io
import json
import pickle
import shutil
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from edgeship.errors import InputError
from edgeship.frames.deliveries.listing import list_frames
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from edgeship.frames.sources import blocks
from edgeship.station.inbox import list_inbox
from support import ANCHORAGE, HARBOUR, frames_of, utm_transform, write_raster, write_zip
from support.sentinel2 import (
    COLOURS,
    PREFIX,
    SENSED,
    STARTED,
    VALUES,
    box,
    digital_numbers,
    item,
    read,
    with_offset,
    write_bands,
    write_item,
    write_json,
    write_layer,
    write_safe,
    write_scl,
    write_stack,
    zipped,
)

BROWSER = "2024-04-07-00_00_2024-04-07-23_59_Sentinel-2_L2A_"


def item_with(**arguments):
    def write(folder, offset):
        baseline = {"s2:processing_baseline": "05.10" if offset else "03.01"}
        return write_item(folder, offset, content=item(**arguments, **baseline))

    return write


FORMS = {
    "L2A SAFE": write_safe,
    "L1C SAFE": lambda folder, offset: write_safe(folder, offset, level="1C"),
    "SAFE zip": lambda folder, offset: zipped(write_safe(folder, offset)),
    "SAFE's metadata": lambda folder, offset: write_safe(folder, offset) / "MTD_MSIL2A.xml",
    "SAFE's manifest": lambda folder, offset: write_safe(folder, offset) / "manifest.safe",
    "B02.tif": lambda folder, offset: write_bands(folder, offset=offset),
    "blue.tif": lambda folder, offset: write_bands(folder, offset=offset, words=COLOURS.values()),
    "ESA's names": lambda folder, offset: write_bands(folder, PREFIX + "{}_10m.jp2", offset),
    "own names": lambda folder, offset: write_bands(folder, "port_{}_clip.tif", offset),
    "stack": lambda folder, offset: write_stack(folder / "a.tif", offset),
    "stack in stripes": lambda folder, offset: write_stack(
        folder / "a.tif", offset, names=("B02", "B03", "B04", "B08", "SCL"), tiled=False
    ),
    "stack of colours": lambda folder, offset: write_stack(
        folder / "a.tif", offset, names=("blue", "green", "red", "nir")
    ),
    "stack with units": lambda folder, offset: write_stack(
        folder / "a.tif", offset, units=(1e-4, -offset / 1e4)
    ),
    "stack of floats": lambda folder, offset: write_stack(
        folder / "a.tif", offset, VALUES.astype(np.float32)
    ),
    "Earth Search's item": write_item,
    "item's folder": lambda folder, offset: write_item(folder, offset).parent,
    "Planetary Computer's item": item_with(keys=("B04", "B03", "B02", "SCL")),
    "CDSE's item": item_with(keys=("B04_10m", "B03_10m", "B02_10m", "SCL_20m")),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return read(write_stack(tmp_path_factory.mktemp("plain") / "a.tif"))[0]


@pytest.fixture
def pipe(monkeypatch):
    def feed(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    return feed


def names_in(*inputs):
    listing = list_frames(inputs)
    assert (listing.passed_over, listing.empty) == ([], {})
    return [Path(frame.name).name for frame in listing.frames]


def mask_of(frame):
    with open_frame(frame) as opened:
        if mask := opened.source.cloud_mask:
            return mask.kind, mask.source.read([mask.band], 0, 1).values[0, 0, 0]
    return None


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_one_frame_with_the_same_pixels(tmp_path, expected, form, offset):
    product = FORMS[form](tmp_path, offset)
    pixels, reading = read(product, threads=2)
    assert len(names_in(product)) == 1
    assert np.array_equal(pixels, expected)
    assert reading.offset.startswith(f"{offset}, ")
    assert not pixels[-40:, :70].any()
    assert pixels[:-40].all()


def test_every_form_gives_the_same_ships(cli, tmp_path):
    for form in ("L2A SAFE", "B02.tif", "stack", "Earth Search's item"):
        for offset in (0, 1000):
            FORMS[form](tmp_path / "in" / f"{form} {offset}", offset)
    ran = cli("detect", "in", "--engine=native")
    ships = Counter(str(ship["geometry"]) for ship in json.loads(ran.out)["features"])
    assert (ran.code, len(frames_of(ran))) == (0, 8)
    assert set(ships.values()) == {8}


def test_large_frame_gives_the_same_pixels_in_any_blocks_and_is_decoded_once(tmp_path, monkeypatch):
    values = digital_numbers(np.tile(ANCHORAGE.pixels, (5, 4, 1)))
    values[1500:2600] += 700  # haze, for which a smaller frame would be read again
    values[:, :1100] = 0
    stack = write_stack(tmp_path / "a.tif", 0, values, tiled=False, compress=None)
    folder = write_bands(tmp_path / "bands", offset=1000, values=values, compress=None)
    expected, decoded_px, read_piece = read(stack)[0], [], blocks._read

    def counted(dataset, target, piece):
        decoded_px.append(piece.area_px)
        read_piece(dataset, target, piece)

    monkeypatch.setattr(blocks, "_read", counted)
    assert np.array_equal(read(folder, threads=4)[0], expected)
    assert sum(decoded_px) == values.size


def test_water_below_zero_reflectance_is_not_taken_for_no_data(tmp_path):
    stored = with_offset(VALUES, 1000)
    stored[:200, :, 0] = np.random.default_rng(0).integers(900, 1001, (200, 520))
    corrected = np.where(stored > 0, stored.clip(1001) - 1000, 0).astype(np.uint16)
    pixels, _ = read(write_stack(tmp_path / "a.tif", values=stored))
    assert pixels[:200].all()
    assert np.array_equal(pixels, read(write_stack(tmp_path / "b.tif", values=corrected))[0])


def test_band_that_ends_before_the_others_leaves_no_coloured_fringe(tmp_path, expected):
    values = VALUES.copy()
    values[:300, -12:, 1] = 0
    fringe = read(write_bands(tmp_path, values=values))[0][:300, -12:]
    assert np.abs(fringe.astype(int) - expected[:300, -12:]).mean() < 4


@pytest.mark.parametrize("applied", [True, False])
def test_offset_that_earth_search_lists_but_has_applied_is_not_taken_off(
    tmp_path, expected, applied
):
    content = item(offset=1000, **{"earthsearch:boa_offset_applied": applied})
    assert np.array_equal(read(write_item(tmp_path, 0, content=content))[0], expected)


def test_product_is_believed_where_its_pixels_look_as_if_they_held_the_offset(tmp_path):
    hazy = with_offset(VALUES, 900)
    applied = item(offset=1000, **{"earthsearch:boa_offset_applied": True})
    products = [
        write_safe(tmp_path, 0, hazy),
        write_item(tmp_path / "item", 0, hazy, applied),
        write_stack(tmp_path / "a.tif", 0, hazy, units=(1e-4, 0)),
        write_bands(tmp_path / "browser", BROWSER + "{}_(Raw).tiff", 0, hazy),
    ]
    assert [read(product)[1].offset[:2] for product in products] == ["0,"] * 4


def test_scale_is_in_the_stored_values(tmp_path):
    plain = read(write_safe(tmp_path, 0), scale=(0, 3000))[0]
    assert np.array_equal(read(write_safe(tmp_path, 1000), scale=(1000, 4000))[0], plain)


def test_time_is_the_tiles_own_and_else_the_datatakes(tmp_path):
    safe = write_safe(tmp_path)
    picture = next(safe.rglob("*TCI_10m.jp2"))
    sensed = [read(frame)[1].time for frame in (safe, picture, write_item(tmp_path / "item"))]
    assert sensed == [datetime.fromisoformat(SENSED)] * 3
    next(safe.rglob("MTD_TL.xml")).write_text("<cut short")
    folder = write_bands(tmp_path / "S2A_T10SEG_20240407T100551_L2A")
    assert {read(frame)[1].time for frame in (safe, folder)} == {datetime.fromisoformat(STARTED)}


def test_several_products_in_one_folder_are_a_frame_each(tmp_path):
    later = PREFIX.replace("0407", "0412")
    for prefix in (PREFIX, later):
        write_bands(tmp_path, prefix + "{}_10m.tif")
        write_layer(tmp_path / f"{prefix}TCI_10m.tif", HARBOUR.pixels)
        write_scl(tmp_path / f"{prefix}SCL_20m.tif")
    write_bands(tmp_path, BROWSER + "{}_(Raw).tiff")
    for name in (f"{BROWSER}True_color.tiff", f"{BROWSER}NDVI.tiff", "thumbnail.jpg", "other.tif"):
        write_raster(tmp_path / name)
    frames = [f"{BROWSER}Bnn.tiff", f"{PREFIX}Bnn.tif", f"{later}Bnn.tif", "other.tif"]
    assert names_in(tmp_path) == frames
    assert read(tmp_path / frames[2])[1].time.day == 12


def test_granule_without_its_safe_is_one_frame(tmp_path):
    (granule,) = write_safe(tmp_path).glob("GRANULE/*")
    shutil.rmtree(granule / "AUX_DATA")
    granule = granule.rename(tmp_path / "granule")
    assert names_in(granule) == [f"{PREFIX}Bnn.jp2"]
    assert mask_of(granule) == ("SCL", 9)


def test_metadata_alone_is_a_failing_frame_only_in_a_folder_named_as_a_safe(tmp_path):
    for folder in ("S2A_product.SAFE", "notes"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "MTD_MSIL2A.xml").write_text("<Product/>")
    assert names_in(tmp_path) == ["S2A_product.SAFE"]
    with pytest.raises(InputError, match="lacks the 10 m file"):
        read(tmp_path)


def test_bands_that_a_shell_lists_are_one_frame_and_one_band_is_grey(tmp_path):
    write_item(tmp_path)
    assert names_in(*sorted(tmp_path.iterdir())) == ["item.json"]
    assert names_in(*sorted(tmp_path.glob("B*"))) == ["Bnn.tif"]
    assert read(tmp_path / "B04.tif")[1].bands == (1, 1, 1)


def test_pictures_that_are_only_named_like_bands_stay_frames(tmp_path):
    names = ["B02.tif", f"{PREFIX}B02_B03_B04.tif", "pier_B02.tif", "pier_B03.tif", "x_red.tif"]
    for number, name in enumerate(names):
        write_raster(tmp_path / name, np.roll(HARBOUR.pixels, 50 * number, axis=0))
    assert names_in(tmp_path) == names


def test_bands_that_are_merely_counted_are_not_taken_for_sentinel_2s(tmp_path):
    def describe(dataset):
        dataset.descriptions = ("b1", "b2", "b3", "b4")

    with pytest.raises(InputError, match="4 unnamed bands"):
        read(write_raster(tmp_path / "a.tif", VALUES[..., [2, 1, 0, 0]], edit=describe))


def test_true_colour_file_is_the_frame_where_there_are_no_bands(tmp_path):
    safe = write_safe(tmp_path)
    for band in safe.rglob("*_B0?_10m.jp2"):
        band.unlink()
    write_layer(tmp_path / "loose/TCI.tif", HARBOUR.pixels)
    write_scl(tmp_path / "loose/SCL.tif")
    visual = item() | {"assets": {"visual": {"href": "loose/TCI.tif"}}}
    for product in (safe, tmp_path / "loose", write_json(tmp_path / "a.json", visual)):
        assert np.array_equal(read(product)[0], HARBOUR.pixels)
        assert mask_of(product) == ("SCL", 9)


def test_safe_beside_its_own_zip_is_scanned_once(tmp_path):
    zipped(safe := write_safe(tmp_path))
    listing = list_frames([tmp_path])
    assert [frame.path for frame in listing.frames] == [safe]
    assert len(listing.passed_over) == 1


def test_downloaded_bands_stand_in_for_their_items_remote_assets(site, expected):
    write_item(site.folder / "saved", 1000, content=item(f"{site.url}/gone/", offset=1000))
    pixels, reading = read(site.folder / "saved")
    assert np.array_equal(pixels, expected)
    assert reading.time_from == "the STAC item's datetime"


def test_bands_without_a_georeference_lie_on_their_items_grid(tmp_path):
    grid = {"proj:code": "EPSG:32610", "proj:shape": [800, 1040]}
    content = item(**grid, **{"proj:transform": utm_transform(5)[:6]})
    placed = read(write_item(tmp_path, content=content))[1]
    for band in COLOURS:
        write_raster(tmp_path / f"{band}.tif", VALUES[..., :1], crs=None, transform=None)
    assert read(tmp_path)[1].footprint == placed.footprint


@pytest.mark.parametrize("form", ["L2A SAFE", "B02.tif", "ESA's names", "Earth Search's item"])
def test_missing_band_gives_one_line_that_names_it(cli, tmp_path, form):
    product = FORMS[form](tmp_path / "in", 0)
    for band in [*tmp_path.rglob("B03.tif"), *tmp_path.rglob("*B03_10m.jp2")]:
        band.unlink()
    ran = cli("inspect", product)
    assert (ran.code, ran.err.count("\n")) == (1, 1)
    assert "B03" in ran.err


def test_stack_and_item_without_a_band_name_it(tmp_path):
    with pytest.raises(InputError, match=r"has no band B04 \(red\)"):
        read(write_stack(tmp_path / "a.tif", names=("B02", "B03", "B08")))
    with pytest.raises(InputError, match=r"has no asset for B03 \(green\)"):
        read(write_json(tmp_path / "a.json", item(keys=("B04", "B03_20m", "B02"))))


def test_bands_of_different_places_are_refused(tmp_path):
    write_layer(write_bands(tmp_path) / "B03.tif", VALUES[..., 1], size_m=11)
    with pytest.raises(InputError, match=r"B03\.tif differs from B04\.tif"):
        read(tmp_path)


def test_damaged_block_of_one_band_makes_the_frame_partial(detector, tmp_path):
    green = write_bands(tmp_path) / "B03.tif"
    green.write_bytes(green.read_bytes()[:-500] + bytes(500))
    report = detector.detect(tmp_path)
    assert report.status == "partial"
    assert report.reading.damage.startswith("B03.tif")


@pytest.mark.parametrize("form", ["L2A SAFE", "SAFE zip", "item's folder", "CDSE's item"])
def test_scl_is_found(tmp_path, form):
    assert mask_of(FORMS[form](tmp_path, 0)) == ("SCL", 9)


def test_scl_is_found_in_a_stack_and_beside_a_true_colour_file(tmp_path):
    assert mask_of(FORMS["stack in stripes"](tmp_path, 0)) == ("SCL", 6)
    assert mask_of(next(write_safe(tmp_path).rglob("*TCI_10m.jp2"))) == ("SCL", 9)


@pytest.mark.parametrize(
    ("scene", "mask"),
    [
        ("20200101_101010_1003_3B_AnalyticMS_SR_clip.tif", "20200101_101010_1003_3B_udm2_clip.tif"),
        ("20200101_101010_1003_3B_Visual.tif", "20200101_101010_1003_3B_udm2.tif"),
        ("composite.tif", "composite_udm2.tif"),
    ],
)
def test_planets_mask_is_found_beside_its_scene_and_in_a_zip(tmp_path, scene, mask):
    classes = np.broadcast_to(np.arange(1, 9, dtype=np.uint8), (400, 520, 8))
    files = {scene: write_raster(tmp_path / scene), mask: write_raster(tmp_path / mask, classes)}
    assert mask_of(files[scene]) == mask_of(write_zip(tmp_path / "a.zip", files)) == ("UDM2", 6)


def test_mask_that_is_broken_or_of_other_ground_is_left_out(site):
    product = write_item(site.folder / "a")
    write_scl(site.folder / "a/SCL.tif", (200, 520))
    assert mask_of(product) is None
    (site.folder / "a/SCL.tif").write_bytes(b"II*\0 and no more")
    assert mask_of(product) is None
    (site.folder / "a/SCL.tif").unlink()
    assert mask_of(product) is mask_of(f"{site.url}/a/item.json") is None


def test_watched_product_is_one_arrival_that_changes_with_its_bands_and_mask(tmp_path):
    safe = write_safe(tmp_path)
    write_item(tmp_path / "item")
    write_bands(tmp_path, PREFIX + "{}.tif")
    found, passed_over = list_inbox(tmp_path, (), print)
    by_name = {str(arrival.path): arrival for arrival in found}
    assert (by_name.keys(), passed_over) == ({safe.name, "item/item.json", f"{PREFIX}Bnn.tif"}, [])
    files = {file.name for file in by_name[safe.name].files}
    assert files >= {f"{PREFIX}B03_10m.jp2", f"{PREFIX}SCL_20m.jp2", "MTD_MSIL2A.xml"}


def test_watch_writes_one_report_for_each_product(cli, tmp_path):
    safe = write_safe(tmp_path / "in", 1000)
    shutil.move(zipped(write_safe(tmp_path)), tmp_path / "in/a.zip")
    ran = cli("watch", "in", "-o", "out", "--once", "--settle=0", "--engine=native")
    reports = {path.name for path in tmp_path.glob("out/**/*.geojson")}
    assert (ran.code, reports) == (0, {f"{safe.name}.geojson", "a.zip.geojson"})
    assert "passed_over" not in ran.err


def test_product_can_be_sent_to_a_worker_in_another_folder(tmp_path, monkeypatch, expected):
    write_item(tmp_path / "a")
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(list_frames(["a"]).frames[0].anchored())
    monkeypatch.chdir(tmp_path / "a")
    assert np.array_equal(read(pickle.loads(sent))[0], expected)


@pytest.mark.parametrize("name", ["item.json", "S2A_10SEG_20240407_0_L2A"])
@pytest.mark.parametrize("ranges", [True, False])
def test_item_at_a_url_has_its_assets_beside_it(site, expected, name, ranges):
    write_item(site.folder / "a", 1000).rename(site.folder / "a" / name)
    site.misbehave(ranges=ranges)
    assert np.array_equal(read(f"{site.url}/a/{name}")[0], expected)
    assert mask_of(f"{site.url}/a/{name}") == ("SCL", 9)


def test_remote_bands_are_fetched_only_where_the_area_needs_them(site):
    values = digital_numbers(np.tile(ANCHORAGE.pixels, (3, 4, 1)))
    product = write_item(site.folder / "a", 1000, values)
    # Noise, so that the mask's blocks are several times GDAL's least request, as the bands' are.
    noise = np.random.default_rng(0).integers(256, size=values[::2, ::2, 0].shape, dtype=np.uint8)
    write_layer(site.folder / "a/SCL.tif", noise, 20)
    aoi = write_json(site.folder / "aoi.geojson", box(2120, 60, 2230, 2240))  # top to bottom
    site.misbehave(log=True)
    with open_frame(f"{site.url}/a/item.json", FrameOptions(aoi=aoi), threads=2) as frame:
        pixels, mask = frame.whole(), frame.source.cloud_mask.source
        log = (site.folder / ".served").read_text()  # before this test reads the mask again
        classes = mask.read([1], 0, mask.header.height_px).values[..., 0]
    served = Counter()
    for name, size in map(str.split, log.splitlines()):
        served[name] += int(size)
    # The area lies in one of 16 columns of blocks, or of 8. GDAL asks for 16 kB at the least.
    for name, share in {"B02.tif": 0.1, "B03.tif": 0.1, "B04.tif": 0.1, "SCL.tif": 0.2}.items():
        assert 0 < served[name] < share * (site.folder / "a" / name).stat().st_size, name
    assert pixels[60:2240, 2120:2230].all()
    assert np.array_equal(classes[30:1120, 1060:1115], noise[30:1120, 1060:1115])
    assert np.array_equal(pixels, read(product, aoi=aoi)[0])
    stack = write_stack(site.folder / "a.tif", 0, values, compress=None)
    assert np.array_equal(pixels, read(stack, aoi=aoi)[0])


def test_product_outside_the_area_has_nothing_visible(detector, tmp_path):
    aoi = write_json(tmp_path / "aoi.geojson", box(2000, 0, 2100, 100))
    report = detector.detect(write_item(tmp_path / "a"), FrameOptions(aoi=aoi))
    assert report.status == "nothing_visible"


def test_asset_that_cannot_be_fetched_is_named_without_its_token(cli, site):
    content = item()
    for asset in content["assets"].values():
        asset["href"] += "?token=secret"
    write_item(site.folder / "a", content=content)
    url = f"{site.url.replace('//', '//me:secret@')}/a/item.json?token=secret"
    ran = cli("inspect", "--json", url)
    assert (ran.code, "secret" in ran.out + ran.err) == (0, False)
    (site.folder / "a/B03.tif").unlink()
    ran = cli("inspect", url)
    assert (ran.code, ran.err.count("\n"), "secret" in ran.err) == (1, 1, False)
    assert "a/B03.tif cannot be fetched" in ran.err


@pytest.mark.parametrize("scheme", ["", "file://", "/vsizip/"])
def test_item_from_elsewhere_cannot_point_at_local_files(cli, site, pipe, scheme):
    write_item(site.folder / "private")
    content = item(f"{scheme}{site.folder}/private/")
    write_json(site.folder / "a.json", content)
    pipe(json.dumps(content))
    ran = cli("inspect", "-", f"{site.url}/a.json")
    assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 2)
    assert cli("inspect", "a.json").code == (scheme == "/vsizip/")


def test_remote_asset_cannot_be_an_index_or_bring_a_sidecar(site):
    write_item(site.folder / "a")
    (site.folder / "a/B04.tif.aux.xml").write_text("<PAMDataset/>")
    site.misbehave(log=True)
    read(f"{site.url}/a/item.json")
    assert "aux" not in (site.folder / ".served").read_text()
    write_json(site.folder / "b.json", item() | {"assets": {"visual": {"href": "b.vrt"}}})
    with pytest.raises(InputError, match="points at other files"):
        read(f"{site.url}/b.json")


@pytest.mark.parametrize(
    "text_of",
    [
        lambda items: json.dumps({"type": "FeatureCollection", "features": items}, indent=2),
        lambda items: "\ufeff" + "\r\n".join(map(json.dumps, items)),
        json.dumps,
    ],
    ids=["collection", "lines", "array"],
)
def test_each_item_is_a_frame_and_a_bad_one_fails_alone(cli, site, pipe, text_of):
    write_item(site.folder / "a")
    items = [item(f"{site.url}/a/", name=name) for name in ("first", "../second", "bad")]
    items[2]["assets"]["red"] = "no asset"
    pipe(text_of(items))
    Path("items.json").write_text(text_of(items), "utf-8")
    for given, start in (("-", ""), ("items.json", "items.json#")):
        ran = cli("inspect", "--json", given)
        assert [f["frame"] for f in json.loads(ran.out)] == [f"{start}first", f"{start}_._second"]
        assert (ran.code, ran.err.split()[0], ran.err.count("\n")) == (1, f"{start}bad", 1)
    for given in ("items.json#first", f"{site.url}/items.json#first"):
        assert names_in(given) == ["items.json#first"]


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "is empty"), ('{"features": [{"id"', "cut short"), ('{"code": 500}', "not hold STAC")],
)
def test_pipe_that_holds_no_answer_is_a_failure(cli, pipe, text, words):
    pipe(text)
    ran = cli("detect", "-")
    assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert words in ran.err


def test_page_of_a_longer_answer_says_that_there_are_more(tmp_path):
    page = {"features": [item()], "links": [{"rel": "next", "href": "page-2"}]}
    (note,) = list_frames([write_json(tmp_path / "a.json", page)]).passed_over
    assert note.name.startswith("The next page")


@pytest.mark.data
def test_real_products_have_their_times_and_offsets(data):
    folder = data / "sentinel2" / "products"
    facts = {
        "S2A_33TWL_20230818_0_L2A": ("2023-08-18T10:08:08", "0", 120),
        "S2A_MSIL1C_*.zip": ("2021-07-13T03:21:04", "0", 5490),
        "accra.tif": ("2024-04-07T10:05:51", "1000", 10),
        "limassol.tif": ("2024-08-05T08:26:01", "1000", 10),
    }
    for pattern, (time, offset, size_m) in facts.items():
        reading = read(next(folder.glob(pattern)))[1]
        assert (reading.time.isoformat()[:19], reading.offset.split(",")[0]) == (time, offset)
        assert reading.pixel_size_m[0] == pytest.approx(size_m, rel=0.01)


@pytest.mark.data
@pytest.mark.parametrize(
    ("tile", "time", "offset"),
    [("T46RER", "04:40:48", 0), ("T07HFE", "19:33:32", 0), ("T01KAB", "22:20:45", 1000)],
)
def test_real_safe_is_refused_until_it_has_its_pixels(data, tmp_path, expected, tile, time, offset):
    (original,) = (data / "sentinel2" / "products").glob(f"*{tile}*.SAFE")
    with pytest.raises(InputError, match="lacks the 10 m file of B04"):
        read(original)
    safe = shutil.copytree(original, tmp_path / "renamed")
    (granule,) = safe.glob("GRANULE/*")
    granule.chmod(0o700)
    write_bands(granule / "IMG_DATA", f"{tile}_{original.name[11:26]}_{{}}.tif", offset)
    pixels, reading = read(safe)
    assert np.array_equal(pixels, expected)
    assert reading.time.isoformat()[11:19] == time
    assert reading.offset.startswith(f"{offset}, from MTD_MSIL")


def test_counted_bands_of_another_sensor_are_not_sentinel_2s(tmp_path):
    def name(dataset):
        dataset.descriptions = ("B1", "B2", "B3", "B4", "Q1")

    path = write_raster(tmp_path / "a.tif", VALUES[..., [2, 1, 0, 0, 0]], edit=name)
    with pytest.raises(InputError, match="--bands"):
        read(path)


def test_item_names_the_bands_of_its_one_file(tmp_path):
    write_layer(tmp_path / "all.tif", VALUES[..., ::-1])
    bands = [{"name": name} for name in ("B02", "B03", "B04")]
    content = item() | {"assets": {"data": {"href": "all.tif", "eo:bands": bands}}}
    with open_frame(write_json(tmp_path / "item.json", content)) as frame:
        assert frame.reading.bands == (3, 2, 1)


def test_listed_mask_that_is_missing_is_named(tmp_path, cli):
    path = write_item(tmp_path / "product")
    next(path.parent.glob("SCL*")).unlink()
    ran = cli("inspect", path)
    assert (ran.code, ran.err.count("\n")) == (0, 1)
    assert "SCL.tif cannot be used" in ran.err
