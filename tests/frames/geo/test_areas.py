"""--aoi and --exclude, in the formats of a GIS."""

import json
import shutil

import numpy as np
import pyogrio.raw
import pytest
import shapely
from affine import Affine

from edgeship import FrameOptions
from edgeship.errors import InputError
from edgeship.frames.geo.shapes import load_shapes
from support import (
    EAST,
    NORTH,
    SHIPS,
    UTM,
    assert_same_ships,
    frames_of,
    lonlat_of,
    write_raster,
    write_zip,
)


def polygon(left, top, right, bottom):
    ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return {"type": "Polygon", "coordinates": [[lonlat_of(*corner) for corner in ring]]}


WEST = polygon(0, 0, 260, 400)
WORLD = [[-180, -89], [180, -89], [180, 89], [-180, 89], [-180, -89]]
AREAS = {
    "bare geometry": ("aoi", WEST, [0, 2]),
    "feature": ("exclude", {"type": "Feature", "geometry": WEST, "properties": {}}, [1]),
    "hole": ("aoi", {"type": "Polygon", "coordinates": [WORLD, *WEST["coordinates"]]}, [1]),
    "long coastline": (
        "exclude",
        {
            "type": "Polygon",
            "coordinates": [
                [
                    lonlat_of(260 + 9000 * (1 + np.cos(a)), 200 + 9000 * np.sin(a))
                    for a in np.linspace(0, 2 * np.pi, 2000)
                ]
            ],
        },
        [0, 2],
    ),
    "closed line": ("aoi", {"type": "LineString", "coordinates": WEST["coordinates"][0]}, [0, 2]),
    "platform": ("exclude", {"type": "Point", "coordinates": [*lonlat_of(420, 120), 0]}, [0, 2]),
    "narrower than the ship": ("aoi", polygon(395, 115, 405, 125), [1]),
    "elsewhere": ("exclude", polygon(9000, 0, 9100, 100), [0, 1, 2]),
    "projected": (
        "aoi",
        {
            "type": "Polygon",
            "crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32610"}},
            "coordinates": [
                [(EAST, NORTH), (EAST + 900, NORTH), (EAST, NORTH - 900), (EAST, NORTH)]
            ],
        },
        [0],
    ),
}


@pytest.mark.parametrize("name", AREAS)
def test_areas_choose_ships_by_their_centres(detector, tmp_path, name):
    option, shape, kept = AREAS[name]
    (tmp_path / "area.geojson").write_text(json.dumps(shape), "utf-8-sig")
    options = FrameOptions(**{option: tmp_path / "area.geojson"})
    report = detector.detect(write_raster(tmp_path / "a.tif"), options)
    assert_same_ships(report.detections, [SHIPS[n] for n in kept])


def test_area_outside_counts_as_masked_and_is_not_read(detector, tmp_path, monkeypatch):
    path, area = write_raster(tmp_path / "a.tif"), tmp_path / "area.geojson"
    area.write_text(json.dumps(WEST))
    coverage = detector.detect(path, FrameOptions(aoi=area)).coverage
    assert coverage.masked_km2 == pytest.approx(coverage.scanned_km2, rel=0.05)
    area.write_text(json.dumps(polygon(9000, 0, 9100, 100)))
    monkeypatch.delattr("edgeship.frames.sources.rasters.RasterSource.read")
    assert detector.detect(path, FrameOptions(aoi=area)).status == "nothing_visible"


def test_area_across_the_antimeridian(detector, tmp_path):
    crs, transform = "EPSG:4326", Affine(3 / 111_320, 0, 179.993, 0, -3 / 110_574, 0)
    ring = [[179.999, 1], [-179.9, 1], [-179.9, -1], [179.999, -1], [179.999, 1]]
    (tmp_path / "area.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    path = write_raster(tmp_path / "a.tif", crs=crs, transform=transform)
    report = detector.detect(path, FrameOptions(aoi=tmp_path / "area.geojson"))
    assert_same_ships(report.detections, SHIPS[1:])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1"),
        ('{"type": "FeatureCollection", "features": []}', "no shapes"),
        ('{"type": "Point", "coordinates": [37.7, -122.4]}', "longitude first"),
        ('{"type": "LineString", "coordinates": [[0, 0], [1, 1]]}', "open line"),
        ('{"type": "Polygon", "coordinates": [[["a", 0], [1, 1], [1, 0]]]}', "could not convert"),
    ],
)
def test_unusable_area_is_refused(detector, tmp_path, text, cause):
    (tmp_path / "area.geojson").write_text(text)
    with pytest.raises(InputError, match=f"area.geojson.*({cause})"):
        detector.detect(
            write_raster(tmp_path / "a.tif"), FrameOptions(aoi=tmp_path / "area.geojson")
        )


@pytest.mark.parametrize("edge", [170, 179, 180])
def test_box_round_most_of_the_world_is_not_turned_inside_out(detector, tmp_path, edge):
    south, north = (37, 38) if edge == 170 else (-80, 80)
    (tmp_path / "area.json").write_text(shapely.to_geojson(shapely.box(-edge, south, edge, north)))
    report = detector.detect(
        write_raster(tmp_path / "a.tif"), FrameOptions(aoi=tmp_path / "area.json")
    )
    assert_same_ships(report.detections, SHIPS)


@pytest.mark.parametrize(("west", "east", "height"), [(174, -175, 10), (179, -179, 1)])
def test_box_across_the_antimeridian_is_the_narrow_one(tmp_path, west, east, height):
    (tmp_path / "a.json").write_text(shapely.to_geojson(shapely.box(west, -22, east, height - 22)))
    (shape,) = load_shapes(tmp_path / "a.json")
    assert shape.bounds[::2] == (west, east + 360)


def test_feature_that_cannot_be_read_is_not_left_out(tmp_path):
    quoted = {"type": "Point", "coordinates": ["10", "20"]}
    features = [{"type": "Feature", "geometry": shape} for shape in (WEST, None, quoted)]
    (tmp_path / "a.json").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    assert len(load_shapes(tmp_path / "a.json")) == 2
    write_shapefile(tmp_path / "a.shp")
    (tmp_path / "a.shp").write_bytes((tmp_path / "a.shp").read_bytes()[:-30])
    with pytest.raises(InputError, match="feature 2"):
        load_shapes(tmp_path / "a.shp")


def test_shapefile_takes_only_its_own_parts(tmp_path):
    write_shapefile(tmp_path / "port.shp")
    for version in "az":
        write_layer(tmp_path / f"port.{version}.shp", [shapely.box(0, 0, 1, 1)], "EPSG:3857")
    assert load_shapes(tmp_path / "port.shp")[0].intersects(around(SHIPS[0]))


def around(ship, crs="EPSG:4326"):
    x, y = ship.x_px, ship.y_px
    if crs == UTM:
        return shapely.Point(EAST + 3 * x, NORTH - 3 * y).buffer(90)
    return shapely.geometry.shape(polygon(x - 30, y - 30, x + 30, y + 30))


def write_layer(path, shapes, crs="EPSG:4326", **options):
    wkb = shapely.to_wkb(np.array(shapes))
    pyogrio.raw.write(str(path), wkb, [], [], crs=crs, geometry_type="Polygon", **options)
    return path


def write_kml(path):
    folders = ""
    for ship in SHIPS[:2]:
        ring = " ".join(f"{lon},{lat},0" for lon, lat in around(ship).exterior.coords)
        folders += (
            "<Folder><Placemark><Polygon><outerBoundaryIs><LinearRing><coordinates>"
            f"{ring}</coordinates></LinearRing></outerBoundaryIs></Polygon></Placemark></Folder>"
        )
    path.write_text(
        f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folders}</Document></kml>'
    )
    return path


def write_shapefile(path):
    plain = write_layer(path.with_name("b.shp"), [around(s, UTM) for s in SHIPS[:2]], UTM)
    return [shutil.move(part, path.with_suffix(part.suffix)) for part in plain.parent.glob("b.*")]


def write_geopackage(path):
    write_layer(path, [around(SHIPS[0])], layer="one")
    write_layer(path, [around(SHIPS[1], UTM)], UTM, layer="two")


def write_planets(path, encoding="utf-8"):
    shape = shapely.MultiPolygon(list(map(around, SHIPS[:2])))
    path.write_text(json.dumps({"geometry": shape.__geo_interface__}), encoding)


FILES = {
    "area.kml": write_kml,
    "area.KMZ": lambda path: write_zip(path, {"doc.kml": write_kml(path.with_name("b.kml"))}),
    "my area [1]!.shp": write_shapefile,
    "area.zip": lambda path: write_zip(
        path, {f"shapes/{part.name}": part for part in write_shapefile(path.with_name("c.shp"))}
    ),
    "area.gpkg": write_geopackage,
    "planet.geojson": write_planets,
    "powershell.json": lambda path: write_planets(path, "utf-16"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_layer_of_a_gis_file_counts(detector, tmp_path, name):
    FILES[name](tmp_path / name)
    report = detector.detect(write_raster(tmp_path / "a.tif"), FrameOptions(aoi=tmp_path / name))
    assert_same_ships(report.detections, SHIPS[:2])


@pytest.mark.parametrize(
    ("name", "lost", "cause"),
    [
        ("area.shp", ".prj", "not a longitude"),
        ("area.shp", ".shx", "shx"),
        ("area.shp", ".shp", "No such"),
    ],
)
def test_shapefile_without_a_part_is_refused(cli, tmp_path, name, lost, cause):
    write_shapefile(tmp_path / name)
    (tmp_path / name).with_suffix(lost).unlink()
    ran = cli("detect", write_raster(tmp_path / "a.tif"), "--aoi", name)
    assert (ran.code, len(ran.err.splitlines())) == (1, 1)
    assert ran.err.startswith(name)
    assert cause in ran.err


@pytest.mark.parametrize(("option", "count"), [("--aoi", 2), ("--exclude", 1)])
def test_repeated_option_takes_every_file(cli, tmp_path, option, count):
    files = [write_layer(tmp_path / f"{n}.geojson", [around(SHIPS[n])]) for n in (0, 1)]
    ran = cli("detect", write_raster(tmp_path / "a.tif"), option, files[0], option, files[1])
    assert [frame["ships"] for frame in frames_of(ran).values()] == [count]


def test_damage_outside_the_area_is_no_loss(detector, tmp_path):
    path = write_raster(tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[:500_000])
    area = write_layer(tmp_path / "area.geojson", [around(SHIPS[0])])
    assert detector.detect(path, FrameOptions(aoi=area)).status == "ships"
