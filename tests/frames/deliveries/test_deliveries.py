"""A delivery gives each of its ships once, and whatever is passed over in it is named."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from affine import Affine
from PIL import Image

from edgeship.errors import InputError
from support import (
    HARBOUR,
    SHIPS,
    as_reflectance,
    assert_same_ships,
    frames_of,
    read,
    utm_transform,
    write_copy,
    write_picture,
    write_raster,
    write_zip,
)

# The seams cut two of the three ships.
TILES = {
    "R1C1": (0, 0, 400, 300),
    "R1C2": (400, 0, 520, 300),
    "R2C1": (0, 300, 400, 400),
    "R2C2": (400, 300, 520, 400),
}
MAXAR = "24MAR01180901-S2AS{}-012345678901_01_P001"
AIRBUS = "PHR1A_PMS_202403011809012_ORT_123"


def write_tiles(folder, name="scene_{}.tif", pixels=HARBOUR.pixels, overlap=0, **profile):
    for tile, (left, top, right, bottom) in TILES.items():
        place = {"transform": utm_transform() * Affine.translation(left, top)}
        part = pixels[top : bottom + overlap, left : right + overlap]
        write_raster(folder / name.format(tile), part, **place | profile)
    return folder


def write_vrt(path, name="scene_{}.tif"):
    bands = ""
    for band in (1, 2, 3):
        sources = ""
        for tile, (left, top, right, bottom) in TILES.items():
            size = f'xSize="{right - left}" ySize="{bottom - top}"'
            sources += (
                f'<SimpleSource><SourceFilename relativeToVRT="1">{name.format(tile)}'
                f"</SourceFilename><SourceBand>{band}</SourceBand>"
                f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{left}" yOff="{top}" {size}/>'
                "</SimpleSource>"
            )
        bands += f'<VRTRasterBand dataType="Byte" band="{band}">{sources}</VRTRasterBand>'
    place = (
        f"<SRS>EPSG:32610</SRS><GeoTransform>{str(utm_transform().to_gdal())[1:-1]}</GeoTransform>"
    )
    path.write_text(f'<VRTDataset rasterXSize="520" rasterYSize="400">{place}{bands}</VRTDataset>')
    return path


def vrt_delivery(folder):
    write_vrt(write_tiles(folder, "parts/{}.tif") / "mosaic.vrt", "parts/{}.tif")


def airbus_delivery(folder):
    pixels = HARBOUR.pixels[..., [0, 1, 2, 0]]
    write_tiles(folder, f"IMG_{AIRBUS}_{{}}.TIF", pixels, photometric="minisblack")
    files = "".join(
        f'<Data_File tile_R="{tile[1]}" tile_C="{tile[3]}">'
        f'<DATA_FILE_PATH href="IMG_{AIRBUS}_{tile}.TIF"/></Data_File>'
        for tile in TILES
    )
    (folder / f"DIM_{AIRBUS}.XML").write_text(
        '<?xml version="1.0"?><Dimap_Document><Metadata_Identification><METADATA_FORMAT '
        'version="2.0">DIMAP</METADATA_FORMAT></Metadata_Identification><Raster_Data><Data_Access>'
        f"<Data_Files>{files}</Data_Files></Data_Access><Raster_Dimensions><NROWS>400</NROWS>"
        "<NCOLS>520</NCOLS><NBANDS>4</NBANDS><Tile_Set><Regular_Tiling>"
        '<NTILES_SIZE nrows="300" ncols="400"/></Regular_Tiling></Tile_Set></Raster_Dimensions>'
        "</Raster_Data></Dimap_Document>"
    )
    for name in (f"PREVIEW_{AIRBUS}.JPG", f"ICON_{AIRBUS}.JPG", "LIBRARY/LOGO.JPG"):
        write_picture(folder / name)


def maxar_delivery(folder):
    name, stem = MAXAR.format("_{}") + ".TIF", MAXAR.format("")
    write_tiles(folder, name)
    lines = ["numTiles = 4;"]
    for number, (tile, (left, top, right, bottom)) in enumerate(TILES.items(), 1):
        lines += [f"BEGIN_GROUP = TILE_{number}", f'filename = "{name.format(tile)}";']
        lines += [f"ULColOffset = {left};", f"ULRowOffset = {top};"]
        lines += [f"LRColOffset = {right - 1};", f"LRRowOffset = {bottom - 1};"]
        lines += [f"END_GROUP = TILE_{number}"]
    (folder / f"{stem}.TIL").write_text("\n".join([*lines, "END;"]))
    (folder / f"{stem}.IMD").write_text(
        "numRows = 400;\nnumColumns = 520;\nbitsPerPixel = 8;\nBEGIN_GROUP = IMAGE_1\n"
        "firstLineTime = 2024-03-01T18:09:01.000000Z;\nEND_GROUP = IMAGE_1\nEND;\n"
    )
    write_picture(folder / f"{stem}-BROWSE.JPG")


def neo_delivery(folder):
    for colours in ("RGB", "NED"):
        write_tiles(folder, f"IMG_PNEO3_202403011809012_PMS-FS_ORT_1_{colours}_{{}}.TIF")


DELIVERIES = {
    "tiles": write_tiles,
    "overlapping tiles": lambda folder: write_tiles(folder, overlap=16),
    "tiles without positions": lambda folder: write_tiles(folder, crs=None, transform=None),
    "vrt": vrt_delivery,
    "airbus": airbus_delivery,
    "airbus neo": neo_delivery,
    "maxar": maxar_delivery,
}


def zipped(folder):
    files = sorted(filter(lambda path: path.is_file(), folder.rglob("*")))
    return write_zip(folder.with_suffix(".zip"), {f"x/{f.relative_to(folder)}": f for f in files})


@pytest.mark.parametrize("pack", [lambda folder: folder, zipped], ids=["folder", "zip"])
@pytest.mark.parametrize("name", DELIVERIES)
def test_delivery_is_one_frame_with_the_pixels_of_the_scene(cli, tmp_path, name, pack):
    DELIVERIES[name](tmp_path / "order")
    delivery = pack(tmp_path / "order")
    np.testing.assert_array_equal(read(delivery)[0], HARBOUR.pixels)
    ran = cli("detect", delivery)
    (frame,) = frames_of(ran).values()
    assert (ran.code, frame["ships"], len(ran.err.splitlines())) == (0, 3, 1)
    is_dated = name.startswith(("airbus", "maxar"))
    assert frame["time"] == ("2024-03-01T18:09:01Z" if is_dated else None)
    if name != "tiles without positions":
        whole = read(write_raster(tmp_path / "whole.tif"))[1]
        np.testing.assert_allclose(frame["reading"]["footprint"], whole.footprint)


@pytest.mark.parametrize("harm", [Path.unlink, lambda tile: tile.write_text("not found")])
@pytest.mark.parametrize("name", ["tiles", "vrt", "airbus", "maxar"])
def test_missing_tile_is_unreadable_and_named(cli, tmp_path, monkeypatch, name, harm):
    monkeypatch.setattr("edgeship.frames.sources.blocks._PIECE_WORTH_A_THREAD_PX", 1)
    DELIVERIES[name](tmp_path / "order")
    harm(next(tmp_path.rglob("*R1C2*")))
    for threads in (1, 2, 4):
        ran = cli("detect", "order", "--threads", threads)
        (frame,) = frames_of(ran).values()
        assert (ran.code, frame["status"], frame["ships"]) == (1, "partial", 2)
        assert frame["coverage"]["unreadable_km2"] == pytest.approx(120 * 300 * 9e-6, rel=0.01)
        assert "R1C2" in ran.err


@pytest.mark.parametrize("name", ["tiles", "vrt", "airbus", "maxar"])
def test_watcher_reports_a_delivery_once_and_again_when_a_late_tile_comes(cli, tmp_path, name):
    DELIVERIES[name](tmp_path / "in")
    tile = next(tmp_path.rglob("*R2C2*"))
    late = tile.rename(tmp_path / "late")
    assert cli("watch", "in", "-o", "out", "--once", "--settle", 0).code == 1
    late.rename(tile)
    assert cli("watch", "in", "-o", "out", "--once", "--settle", 0).code == 0
    (report,) = (tmp_path / "out").rglob("*.geojson")
    assert len(json.loads(report.read_text())["features"]) == 3


@pytest.mark.parametrize(("name", "late"), [("airbus", "DIM_*.XML"), ("maxar", "*.IMD")])
def test_watcher_has_one_report_of_a_delivery_whose_metadata_came_late(cli, tmp_path, name, late):
    DELIVERIES[name](tmp_path / "in")
    file = next(tmp_path.rglob(late))
    held = file.rename(tmp_path / "late")
    cli("watch", "in", "-o", "out", "--once", "--settle", 0)
    held.rename(file)
    for outbox in ("out", "all at once"):
        cli("watch", "in", "-o", outbox, "--once", "--settle", 0)
    (report,), (expected,) = ((tmp_path / o).rglob("*.geojson") for o in ("out", "all at once"))
    assert report.read_text() == expected.read_text()


def test_tiles_that_a_shell_lists_are_one_frame_and_one_alone_is_itself(cli, tmp_path):
    tiles = sorted(file.name for file in write_tiles(tmp_path).iterdir())
    (frame,) = frames_of(cli("detect", *tiles)).values()
    assert (frame["frame"], frame["reading"]["tiles"]) == ("scene_RnCn.tif", tiles)
    assert list(frames_of(cli("detect", tiles[0]))) == tiles[:1]


def test_tiles_of_different_grids_are_frames_of_their_own(cli, tmp_path):
    write_raster(write_tiles(tmp_path / "in") / "scene_R2C2.tif", transform=utm_transform(2))
    assert len(frames_of(cli("detect", "in"))) == 4


def test_empty_margin_of_a_tile_does_not_cover_its_neighbour(tmp_path):
    write_raster(tmp_path / "a_R1C1.tif", HARBOUR.pixels[:, :460])
    right = HARBOUR.pixels[:, 300:].copy()
    right[:, :160] = 0
    write_raster(
        tmp_path / "a_R1C2.tif", right, transform=utm_transform() * Affine.translation(300, 0)
    )
    np.testing.assert_array_equal(read(tmp_path)[0], HARBOUR.pixels)


def test_tile_is_never_written_over(cli, tmp_path):
    write_tiles(tmp_path / "order")
    assert cli("detect", "order", "-o", "order/scene_R2C1.tif", "--format", "csv").code == 2


def planet_products(folder):
    scene = "20170719_180901_101d_3B"
    write_raster(folder / "visual" / f"{scene}_Visual.tif")
    analytic = as_reflectance(HARBOUR.pixels)[..., [2, 1, 0, 0]]
    write_raster(folder / "analytic" / f"{scene}_AnalyticMS.tif", analytic)


COPIES = {
    "another format": lambda folder: write_copy(folder / "a.jp2", "JP2OpenJPEG", quality=90),
    "a picture": lambda folder: write_picture(folder / "a.png"),
    "a second download": lambda folder: shutil.copy(folder / "a.tif", folder / "a (1).tif"),
    "a link": lambda folder: (folder / "latest.tif").symlink_to("a.tif"),
    "its zip": lambda folder: write_zip(folder / "order.zip", {"files/a.tif": folder / "a.tif"}),
    "another product": lambda folder: ((folder / "a.tif").unlink(), planet_products(folder)),
}


@pytest.mark.parametrize("name", COPIES)
def test_pixels_that_a_folder_holds_twice_are_scanned_once(cli, tmp_path, name):
    write_raster(tmp_path / "in" / "a.tif")
    COPIES[name](tmp_path / "in")
    ran = cli("detect", "in")
    ((kept, frame),) = frames_of(ran).items()
    assert (ran.code, frame["ships"]) == (0, 3)
    assert kept.endswith(("in/a.tif", "Visual.tif"))
    assert f"is passed over: it shows the same as {kept}" in ran.err


def test_other_pixels_under_a_like_name_are_a_frame_of_their_own(cli, tmp_path):
    write_raster(tmp_path / "in" / "a.tif")
    write_raster(tmp_path / "in" / "a (1).tif", HARBOUR.pixels[::-1])
    assert len(frames_of(cli("detect", "in"))) == 2


def test_frames_that_only_look_like_products_of_one_scene_are_all_scanned(cli, tmp_path):
    write_raster(tmp_path / "in" / "20240301_120000_frame_001.tif", HARBOUR.pixels[::-1])
    write_raster(tmp_path / "in" / "20240301_120000_frame_002.tif")
    assert len(frames_of(cli("detect", "in"))) == 2


def test_vrt_does_not_hide_one_day_under_another(cli, tmp_path):
    days, sources = ["in/monday.tif", "in/tuesday.tif"], ""
    for day in days:
        path = write_raster(tmp_path / day)
        sources += f"<SimpleSource><SourceFilename>{path}</SourceFilename></SimpleSource>"
    (tmp_path / "in" / "all.vrt").write_text(
        f'<VRTDataset rasterXSize="520" rasterYSize="400"><VRTRasterBand band="1">{sources}'
        "</VRTRasterBand></VRTDataset>"
    )
    assert list(frames_of(cli("detect", "in"))) == days


def test_vrt_of_a_part_does_not_hide_the_rest_of_its_source(cli, tmp_path):
    write_raster(tmp_path / "in" / "a.tif")
    (tmp_path / "in" / "crop.vrt").write_text(
        '<VRTDataset rasterXSize="99" rasterYSize="99"><VRTRasterBand band="1"><SimpleSource>'
        '<SourceFilename relativeToVRT="1">a.tif</SourceFilename>'
        '<SrcRect xOff="50" yOff="50" xSize="99" ySize="99"/></SimpleSource></VRTRasterBand>'
        "</VRTDataset>"
    )
    ran = cli("detect", "in")
    assert list(frames_of(ran)) == ["in/a.tif"]
    assert "crop.vrt is passed over" in ran.err


def test_unusual_names_are_scanned_and_what_is_left_is_named(cli, tmp_path):
    folder = tmp_path / "in"
    write_raster(folder / "port_layout.tif")
    write_picture(folder / "icon_of_the_seas.jfif", format="JPEG", quality=97)
    write_copy(folder / "b.nitf", "NITF", icords="N")
    for name in ("scene.ecw", "my_preview.png", "metadata.xml", "README.txt", "Thumbs.db"):
        (folder / name).write_text("?")
    ran = cli("detect", "in")
    assert [frame["ships"] for frame in frames_of(ran).values()] == [3, 3, 3]
    passed_over = [line.split()[0] for line in ran.err.splitlines() if "passed over" in line]
    assert (ran.code, passed_over) == (0, ["in/my_preview.png", "in/scene.ecw"])


@pytest.mark.parametrize("compression", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_STORED])
@pytest.mark.parametrize("member", ["./a.tif", "d\\a.tif", "/a.tif", "../../a.tif"])
def test_zip_as_any_tool_writes_it_is_read_and_leaves_nothing_behind(
    tmp_path, monkeypatch, member, compression
):
    (scratch := tmp_path / "deep" / "tmp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    path = write_zip(tmp_path / "a.zip", {member: write_raster(tmp_path / "b.tif")}, compression)
    np.testing.assert_array_equal(read(path)[0], HARBOUR.pixels)
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["a.zip", "b.tif", "deep", "tmp"]


def test_zip_in_a_zip_is_read_and_its_member_can_be_named(detector, tmp_path):
    inner = write_zip(tmp_path / "inner.zip", {"a.tif": write_raster(tmp_path / "a.tif")})
    path = write_zip(tmp_path / "outer.zip", {"orders/inner.zip": inner})
    name = detector.detect(path).frame
    assert name == f"{path}/orders/inner.zip/a.tif"
    assert_same_ships(detector.detect(name).detections, SHIPS)


@pytest.mark.parametrize("options", [{}, {"big_tiff": True}])
def test_each_page_of_a_tiff_is_a_frame_but_its_thumbnail_is_not(cli, detector, tmp_path, options):
    pages = [HARBOUR.pixels[180:250, :100], HARBOUR.pixels, HARBOUR.pixels[::4, ::4]]
    first, *others = map(Image.fromarray, pages)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, **options)
    ran = cli("detect", "a.tif")
    assert {n: f["ships"] for n, f in frames_of(ran).items()} == {"a.tif#1": 0, "a.tif#2": 3}
    assert "a.tif#3 is passed over" in ran.err
    with pytest.raises(InputError, match=r"2 images.*a\.tif#1"):
        detector.detect("a.tif")
    assert_same_ships(detector.detect("a.tif#2").detections, SHIPS)


def test_each_segment_of_a_nitf_is_a_frame(cli, tmp_path):
    write_copy(tmp_path / "a.ntf", "NITF", HARBOUR.pixels[180:250, :100], icords="N", numi=2)
    ran = cli("detect", "a.ntf")
    assert list(frames_of(ran)) == ["a.ntf#1", "a.ntf#2"]


def test_pages_at_a_url_are_not_taken_for_one(detector, site):
    first, second = Image.new("RGB", (99, 99), "navy"), Image.fromarray(HARBOUR.pixels)
    first.save(site.folder / "a.tif", save_all=True, append_images=[second])
    with pytest.raises(InputError, match="holds 2 images"):
        detector.detect(f"{site.url}/a.tif")
    assert_same_ships(detector.detect(f"{site.url}/a.tif#2").detections, SHIPS)
