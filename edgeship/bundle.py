"""A bundle is an exported model: a folder of graphs and weights, with a manifest of checksums."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgeship.errors import BundleError
from edgeship.looks import Looks, are_flips
from edgeship.preprocessing import Preprocessing

# Format 1 has no judge and no looks, and format 2 no enlargement or tone. Both read as they are.
FORMAT_VERSION = 3
MANIFEST = "manifest.json"
SHIPPED = Path(__file__).with_name("models")
_MEASURING_OUTPUTS = ("score", "geometry")
TASKS = ("detect", "classify", "segment")
# A screener's cut-offs are set for all that scores this share of the thresholds, or more.
CUTOFFS_HOLD_FROM = 0.5


@dataclass(frozen=True)
class Stage:
    """One network of a model, with its settings.

    stride_px: makes the stage dense, so that it takes any size and scores every window.
    apart_px: detections closer than this are one.
    smallest_px: masks of fewer pixels are dropped.
    cutoffs: a window with less contrast than the cut-off for its brightness need not be scored.
    flips: a U-Net's scores are the mean over these flips of a square.
    """

    name: str
    input_px: int
    outputs: tuple[str, ...]
    threshold: float
    stride_px: int | None = None
    apart_px: int | None = None
    smallest_px: int | None = None
    cutoffs: tuple[float, ...] = ()
    looks: Looks | None = None
    flips: tuple[int, ...] = (0,)

    @property
    def kind(self) -> str:
        """The name without the number that a member of an ensemble has, as in `unet2`."""
        return self.name.rstrip("0123456789")

    @property
    def passes_on(self) -> bool:
        """Whether its threshold only chooses what a later stage sees, as a screener's does."""
        return self.kind in ("screener", "gate") or bool(self.looks and self.looks.sure)

    @property
    def step_px(self) -> int:
        """The distance between windows. A stage that is not dense takes them side by side."""
        return self.stride_px or self.input_px

    @property
    def can_test_contrast(self) -> bool:
        """Whether its windows divide into the stride-sized squares that the contrast test needs."""
        stride = self.stride_px
        return stride in (4, 8) and self.input_px % stride == 0 and self.input_px >= 3 * stride

    def __post_init__(self) -> None:
        optional = (self.stride_px, self.apart_px, self.smallest_px)
        sizes = (self.input_px, *(1 if size is None else size for size in optional))
        if not all(isinstance(size, int) and 0 < size <= 4096 for size in sizes):
            raise ValueError(f"the {self.name}'s sizes are not within 1 to 4096 pixels")
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"the {self.name}'s threshold is not within 0 to 1")
        if self.cutoffs and not (
            self.can_test_contrast
            and len(self.cutoffs) <= 256
            and all(0 <= c <= 255 for c in self.cutoffs)
        ):
            raise ValueError(f"the {self.name}'s cut-offs are out of range, or suit no such stage")
        if self.flips != (0,) and not (self.kind == "unet" and are_flips(self.flips)):
            raise ValueError(f"the {self.name}'s flips are out of range, or suit no such stage")
        if self.outputs[:1] != ("score",):
            raise ValueError(f"the {self.name}'s first output is not `score`")


@dataclass(frozen=True)
class Bundle:
    """An exported model, as its manifest describes it.

    `label` names what it finds, such as `ship`. `files` maps each file's name to its SHA-256, and
    `sha256` is that of the manifest.
    """

    path: Path
    sha256: str
    task: str
    label: str
    preprocessing: Preprocessing
    stages: Mapping[str, Stage]
    files: Mapping[str, str]
    training: Mapping[str, Any]

    def __post_init__(self) -> None:
        if judge := self.stages.get("judge"):
            verifier = self.stages["verifier"]
            both_measure = judge.outputs == verifier.outputs == _MEASURING_OUTPUTS
            if not both_measure or judge.input_px != verifier.input_px:
                raise ValueError("a judge and its verifier must measure ships in chips of one size")

    @property
    def pixel_size_m(self) -> float:
        return self.preprocessing.pixel_size_m

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def is_shipped(self) -> bool:
        return self.path.parent == SHIPPED

    @property
    def address(self) -> str | Path:
        """The name or path by which another process, in any folder, can load it."""
        return self.path.name if self.is_shipped else self.path.resolve()

    def stage(self, name: str) -> Stage:
        if name not in self.stages:
            command = "segment" if self.task == "segment" else "detect"
            raise BundleError(
                f"{self.path} is a model to {self.task} with, and has no {name}. "
                f"Choose another model, or use `edgeship {command}`."
            )
        return self.stages[name]

    @property
    def last_stage(self) -> Stage:
        """The stage that decides: the judge or else the verifier, or a segmenter's first U-Net."""
        if "judge" in self.stages:
            return self.stages["judge"]
        return self.stage("unet" if self.task == "segment" else "verifier")

    def has(self, stage: Stage, ending: str) -> bool:
        """Returns whether the stage has a file with that ending, such as `int8.onnx`."""
        return f"{stage.name}.{ending}" in self.files

    def file(self, stage: Stage, ending: str) -> Path:
        """Returns the stage's file with that ending. Only checked files are handed out."""
        name = f"{stage.name}.{ending}"
        if name not in self.files:
            raise BundleError(f"{self.path} has no {name}. Choose another engine or precision.")
        return self.path / name


def load_bundle(model: str | Path) -> Bundle:
    """Opens a shipped bundle by its name, or any other by its folder, and checks every file."""
    shipped = sorted(manifest.parent.name for manifest in SHIPPED.glob(f"*/{MANIFEST}"))
    path = SHIPPED / model if model in shipped else Path(model)
    if not (path / MANIFEST).is_file():
        raise BundleError(
            f"{model} is not a model: there is no {path / MANIFEST}. "
            f"Give {' or '.join(shipped)}, or a folder made by `edgeship export`."
        )
    try:
        bundle = _parse(path, (path / MANIFEST).read_bytes())
        for name, expected in bundle.files.items():
            if file_sha256(path / name) != expected:
                raise ValueError(f"{name} does not match its checksum")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"its manifest lacks {error}" if isinstance(error, KeyError) else error
        raise BundleError(f"{path} is damaged: {cause}. Copy or export it again.") from error
    return bundle


def seal_bundle(
    folder: Path,
    task: str,
    label: str,
    preprocessing: Preprocessing,
    stages: Sequence[Stage],
    training: Mapping[str, Any],
) -> Bundle:
    """Writes the manifest for the stages' files that are in the folder, and returns the bundle."""
    files = sorted(file for stage in stages for file in folder.glob(f"{stage.name}.*"))
    manifest = {
        "format_version": FORMAT_VERSION,
        "task": task,
        "label": label,
        **asdict(preprocessing),
        "stages": [asdict(stage) for stage in stages],
        "files": {file.name: file_sha256(file) for file in files},
        "training": training,
    }
    content = (json.dumps(manifest, indent=2) + "\n").encode()
    (folder / MANIFEST).write_bytes(content)
    return _parse(folder, content)


def bundle_entries(folder: Path) -> set[str]:
    """Returns the names of the files of the bundle in a folder; none if there is no bundle."""
    try:
        return {MANIFEST, *_parse(folder, (folder / MANIFEST).read_bytes()).files}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return set()


def parse_stage(entry: Mapping[str, Any]) -> Stage:
    settings = {key: frozen(value) for key, value in entry.items()}
    if (looks := entry.get("looks")) is not None:
        settings["looks"] = Looks(**{key: frozen(value) for key, value in looks.items()})
    return Stage(**settings)


def parse_preprocessing(record: Mapping[str, Any]) -> Preprocessing:
    optional = {key: record[key] for key in ("enlargement", "tone") if key in record}
    return Preprocessing(record["pixel_size_m"], **optional)


def frozen(value: Any) -> Any:
    """Returns a value from JSON, with its lists turned into tuples."""
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _parse(path: Path, content: bytes) -> Bundle:
    manifest = json.loads(content)
    if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise BundleError(
            f"{path} has bundle format {manifest['format_version']}, and this edgeship reads "
            f"formats up to {FORMAT_VERSION}. Upgrade edgeship."
        )
    if manifest["task"] not in TASKS:
        raise ValueError(f"its task is not one of {', '.join(TASKS)}")
    if any(Path(name).name != name for name in manifest["files"]):
        raise ValueError("its manifest names a file outside the folder")
    stages = {entry["name"]: parse_stage(entry) for entry in manifest["stages"]}
    return Bundle(
        path,
        hashlib.sha256(content).hexdigest(),
        manifest["task"],
        str(manifest["label"]),
        parse_preprocessing(manifest),
        stages,
        manifest["files"],
        manifest["training"],
    )
