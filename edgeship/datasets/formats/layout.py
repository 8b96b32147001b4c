"""The layout of a labelled set: which label files it has, and which pictures go with them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgeship.console import say
from edgeship.datasets.formats import coco, pictures, sidecars, yolo
from edgeship.datasets.formats.annotations import AnnotatedFrame, AnnotatedSet, reading
from edgeship.datasets.reviews import REVIEW_ENDINGS
from edgeship.errors import InputError
from edgeship.frames.deliveries import names

FORMATS = "COCO, YOLO, DOTA, Pascal VOC, GeoJSON or GeoPackage"

_FILE_ENDINGS = (".txt", ".xml", *REVIEW_ENDINGS, *yolo.CONFIG_ENDINGS)
_CHIP = re.compile(r"/(no-[^/]+/|[01]__)[^/]*$")  # by its folder or its name
_REPORT_KEYS = re.compile(rb'"edgeship"\s*:|"x_px"')  # in GeoJSON, or in a GeoPackage's schema


class DatasetLayout:
    """The frames and label files at `data`, which are found but not yet read.

    If there are several kinds of labels, a file for each picture is preferred, then COCO, and then
    one GIS file for all pictures.
    """

    def __init__(self, data: Path) -> None:
        self.data = data = pictures.absolute(data)
        self.root = _root(data)
        self._files = pictures.files_under(self.root)
        all_pictures = [file for file in self._files if names.is_image(Path(file.name))]
        self.label_files = {
            frame: file
            for frame, file in sidecars.find_label_files(all_pictures).items()
            if not _is_report_of_points(file) and not pictures.is_mask(frame)
        }
        # A picture that is named like a preview is a frame if somebody has labelled it.
        frames = {*pictures.pictures_among(self._files), *self.label_files}
        self.frames = [file for file in self._files if file in frames]
        self._given = [file for file in self._files if file.is_relative_to(data)]
        if data != self.root:
            files = self.label_files.items()
            self.label_files = {frame: file for frame, file in files if file.is_relative_to(data)}
        self.coco_files = [] if self.label_files else list(filter(coco.is_coco, self._given))

    def has_labels(self) -> bool:
        """Tells whether these are labelled frames, as opposed to chips or unlabelled pictures."""
        if self.label_files or self.coco_files:
            return True
        if any(map(_CHIP.search, map(Path.as_posix, self.frames))):
            return False
        return any(map(yolo.is_config, self._given)) or bool(self.frames and self._gis_files())

    def has_reports(self) -> bool:
        """Tells whether there are edgeship reports, which may hold reviewed labels."""
        return not self.coco_files and any(map(looks_like_report, self._given))

    def read(self, left_out: Sequence[Path] = ()) -> AnnotatedSet:
        """Reads every frame with its annotations, except those that are `left_out`."""
        if self.data.suffix.lower() in yolo.CONFIG_ENDINGS and self.data.is_file():
            return self._read_yolo(yolo.read_config(self.data))
        if self.coco_files:
            return self._read_coco()
        skipped = set(left_out)
        frames = [frame for frame in self.frames if frame not in skipped]
        config = sidecars.find_config(self.root, self._files)
        if self.data != self.root and self.label_files:
            frames = list(self.label_files)
        elif config:
            return self._read_yolo(config)
        elif not (self.label_files or skipped):
            return self._read_gis()
        return sidecars.read_sidecars(self.root, frames, self.label_files, config)

    def _read_yolo(self, config: yolo.Config) -> AnnotatedSet:
        frames = sorted(config.splits) or self.frames
        if not (files := sidecars.find_label_files(frames)):
            raise InputError(
                f"None of the {len(frames)} pictures of {config.path} has a label file. Put those "
                "in labels/ beside images/, under the names of their pictures."
            )
        return sidecars.read_sidecars(self.root, frames, files, config)

    def _read_coco(self) -> AnnotatedSet:
        sets = {file: coco.read_coco(file, self.root, self.frames) for file in self.coco_files}
        frames = _joined_frames({file: labels.frames for file, labels in sets.items()})
        unlisted = set(self.frames) - {frame.path for frame in frames}
        if unlisted and self.data == self.root:
            say(f"{len(unlisted)} pictures are not in the COCO labels, and are left out.")
        return AnnotatedSet(
            frames, [name for labels in sets.values() for name in labels.class_names]
        )

    def _read_gis(self) -> AnnotatedSet:
        from edgeship.datasets.formats import gis  # GDAL takes a tenth of a second to load

        if not self.frames:
            raise InputError(
                f"{self.root} holds no frames. Give a folder of pictures and their labels."
            )
        if not (files := self._gis_files()):
            if self.data != self.root:
                raise InputError(
                    f"{self.data} is not the labels of any picture in {self.root}. Give the folder "
                    f"of a set that is labelled in {FORMATS}."
                )
            return sidecars.read_sidecars(self.root, self.frames, {}, None)
        sets = {}
        for file in files:
            beside = [frame for frame in self.frames if frame.is_relative_to(file.parent)]
            sets[file] = gis.read_for_frames(file, beside or self.frames)
        return AnnotatedSet(
            [
                replace(frame, split=pictures.split_of_folder(frame.path, self.root))
                for frame in _joined_frames(sets)
            ]
        )

    def _gis_files(self) -> list[Path]:
        files = (file for file in self._given if file.suffix.lower() in REVIEW_ENDINGS)
        return [file for file in files if not looks_like_report(file)]


def is_label_file(file: Path) -> bool:
    return file.suffix.lower() in _FILE_ENDINGS or coco.is_coco(file)


def looks_like_report(file: Path) -> bool:
    """Tells whether a file holds edgeship's own detections, which are labels only once reviewed.

    It searches the bytes and parses nothing, so it also recognises a GeoPackage or a damaged
    report.
    """
    if file.suffix.lower() not in REVIEW_ENDINGS or file.is_dir():
        return False
    with reading(file, "labels"):
        return bool(_REPORT_KEYS.search(file.read_bytes().replace(b"\0", b"")))


def _is_report_of_points(file: Path) -> bool:
    """Tells a detector's report from a segmenter's, whose polygons may serve as labels."""
    return looks_like_report(file) and b"Polygon" not in file.read_bytes()


def _root(data: Path) -> Path:
    """Returns the folder that holds both labels and pictures, such as the parent of labels/."""
    folder = data if data.is_dir() else data.parent
    for labels in (folder, folder.parent):
        is_for_labels = sidecars.LABEL_FOLDER.fullmatch(labels.name)
        if is_for_labels and not pictures.pictures_among(pictures.files_under(labels)):
            return labels.parent
    return folder


def _joined_frames(sets: Mapping[Path, Sequence[AnnotatedFrame]]) -> list[AnnotatedFrame]:
    """Joins the frames of several label files, and refuses a picture that is listed twice."""
    sources: dict[Path, Path] = {}
    for file, frames in sets.items():
        for frame in frames:
            if frame.path in sources:
                raise InputError(
                    f"{frame.path} is listed in {sources[frame.path]} and again in {file}. Give "
                    "--data one label file, which lists each picture once."
                )
            sources[frame.path] = file
    return [frame for frames in sets.values() for frame in frames]
