"""Writers of labelled sets, each as one tool saves them.

A set is given as a dictionary from each picture's stem to its list of `Label`s. A writer returns
the file or folder that holds the labels.
"""

import json
import math
from typing import NamedTuple

import numpy as np
import pyogrio.raw
import shapely
from affine import Affine

from edgeship.geometry import Box
from support import EAST, HARBOUR, NORTH, UTM, lonlat_of, utm_transform, write_raster

HEIGHT, WIDTH = HARBOUR.pixels.shape[:2]
SPACING_PX = 1000  # between the frames of a set, from west to east


class Label(NamedTuple):
    box: Box
    name: str = "ship"
    difficult: bool = False


def upright(box):
    """Returns the upright box round a turned one."""
    width, height = np.ptp(box.corners(), axis=0).tolist()
    return Box(box.x_px, box.y_px, height, width, 0)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_frames(folder, frames):
    for number, stem in enumerate(frames):
        transform = utm_transform() @ Affine.translation(number * SPACING_PX, 0)
        write_raster(folder / f"{stem}.tif", transform=transform)


def class_names(frames):
    return sorted({label.name for labels in frames.values() for label in labels})


def numbers(values):
    return " ".join(map(str, np.ravel(values).tolist()))


def unturned(box):
    """Returns the left, top, width and height of the box before it is turned about its centre."""
    return [box.x_px - box.width_px / 2, box.y_px - box.length_px / 2, box.width_px, box.length_px]


def yolo(folder, frames):
    write_frames(folder / "images", frames)
    names = class_names(frames)
    for stem, labels in frames.items():
        lines = []
        for box, name, _ in labels:
            centred = [(box.x_px, box.y_px), (box.width_px, box.length_px)]
            points = np.divide(box.corners() if box.axis_deg else centred, (WIDTH, HEIGHT))
            lines.append(f"{names.index(name)} {numbers(points)}\n")
        if lines:
            write(folder / "labels" / f"{stem}.txt", "".join(lines))
    return write(folder / "data.yaml", f"names: {names}\n")


def dota(folder, frames):
    write_frames(folder / "images", frames)
    for stem, labels in frames.items():
        lines = [f"{numbers(box.corners())} {name} {int(hard)}\n" for box, name, hard in labels]
        header = "imagesource:GoogleEarth\ngsd:null\n"
        write(folder / "labelTxt" / f"{stem}.txt", header + "".join(lines))
    return folder / "labelTxt"


def voc(folder, frames):
    def tags(**values):
        return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())

    write_frames(folder / "JPEGImages", frames)
    for stem, labels in frames.items():
        content = tags(size=tags(width=WIDTH, height=HEIGHT))
        for box, name, hard in labels:
            x, y, w, h = unturned(box)
            shape = tags(bndbox=tags(xmin=x + 1, ymin=y + 1, xmax=x + w, ymax=y + h))
            if angle := math.radians(box.axis_deg):
                shape = tags(robndbox=tags(cx=box.x_px, cy=box.y_px, w=w, h=h, angle=angle))
            content += tags(object=tags(name=name, difficult=int(hard)) + shape)
        write(folder / "Annotations" / f"{stem}.xml", tags(annotation=content))
    return folder / "Annotations"


def _coco(folder, frames, shape):
    write_frames(folder / "images", frames)
    names = class_names(frames)
    document = {
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
        "images": [
            {"id": n, "file_name": f"{stem}.tif", "width": WIDTH, "height": HEIGHT}
            for n, stem in enumerate(frames)
        ],
        "annotations": [
            {"image_id": n, "category_id": names.index(name) + 1, "iscrowd": int(hard)} | shape(box)
            for n, labels in enumerate(frames.values())
            for box, name, hard in labels
        ],
    }
    return write(folder / "annotations" / "instances_default.json", json.dumps(document))


def coco(folder, frames):
    def shape(box):
        return {"bbox": unturned(upright(box)), "segmentation": [np.ravel(box.corners()).tolist()]}

    return _coco(folder, frames, shape)


def cvat(folder, frames):
    def shape(box):
        return {"bbox": unturned(box), "segmentation": [], "attributes": {"rotation": box.axis_deg}}

    return _coco(folder, frames, shape)


def _placed(frames, place):
    return [
        (shapely.Polygon([place(x + n * SPACING_PX, y) for x, y in box.corners()]), name)
        for n, labels in enumerate(frames.values())
        for box, name, _ in labels
    ]


def geojson(folder, frames):
    write_frames(folder, frames)
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"class": name}}
        for shape, name in _placed(frames, lonlat_of)
    ]
    document = {"type": "FeatureCollection", "features": features}
    return write(folder / "ships.geojson", json.dumps(document))


def geopackage(folder, frames):
    write_frames(folder, frames)
    shapes, names = zip(*_placed(frames, lambda x, y: (EAST + 3 * x, NORTH - 3 * y)), strict=True)
    path, columns = folder / "ships.gpkg", [np.array(names, object)]
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), columns, ["Class"], geometry_type="Polygon", crs=UTM
    )
    return path


WRITERS = [yolo, dota, voc, coco, cvat, geojson, geopackage]
