"""A training run on disk: its Keras models, how its data was split, and its dev chips."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from edgeship.bundle import Stage, parse_preprocessing, parse_stage
from edgeship.errors import InputError
from edgeship.geometry import Pixels
from edgeship.preprocessing import Preprocessing

FORMAT_VERSION = 3  # the earlier ones differ as a bundle's do, and read as they are
# The entries of a run's folder, besides its models.
RECORD = "run.json"
METRICS = "metrics.json"
PAGE = "report.html"
DEV_DATA = "dev.npz"
LOGS = "logs"
PLOTS = "plots"
RANGE_TEST = "learning-rates.png"


@dataclass(frozen=True)
class DevData:
    """The dev chips, which are all the data that an export may see.

    `extras` are unlabelled pictures that export also uses, as to calibrate INT8.
    """

    images: Pixels
    labels: NDArray[np.bool_]
    extras: Pixels


@dataclass(frozen=True)
class Run:
    """A training run's record. `split` has the names of the chips in `train`, `dev` and `test`."""

    path: Path
    task: str
    label: str
    preprocessing: Preprocessing
    stages: Sequence[Stage]
    training: Mapping[str, Any]
    split: Mapping[str, Sequence[str]]

    def model_file(self, stage: Stage) -> Path:
        return self.path / f"{stage.name}.keras"

    def save(self, dev: DevData, metrics: Mapping[str, Any]) -> None:
        """Writes the record, the metrics and the dev chips. The caller saves the models."""
        record = {"format_version": FORMAT_VERSION, **asdict(self)}
        del record["path"]
        record |= record.pop("preprocessing")
        for name, content in ((RECORD, record), (METRICS, metrics)):
            (self.path / name).write_text(json.dumps(content, indent=2) + "\n", "utf-8")
        np.savez(self.path / DEV_DATA, **vars(dev))

    def dev_data(self) -> DevData:
        try:
            with np.load(self.path / DEV_DATA) as arrays:
                return DevData(**arrays)
        except (OSError, ValueError, TypeError, BadZipFile) as error:
            raise InputError(f"{self.path / DEV_DATA} cannot be read ({error}).") from error


def load_run(path: Path) -> Run:
    try:
        record = json.loads((path / RECORD).read_bytes())
        version = record["format_version"]
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{path} has run format {version}. Upgrade edgeship to read it.")
        stages = [parse_stage(stage) for stage in record["stages"]]
        model = (record["task"], record["label"], parse_preprocessing(record), stages)
        return Run(path, *model, record["training"], record["split"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a training run ({error}). Give a folder made by `edgeship train`."
        ) from error


def run_entries(folder: Path) -> set[str]:
    """Returns the names of the entries of the run in a folder; none if there is no run.

    A folder with only a learning-rate range test belongs to a run to come, which keeps the plot.
    """
    try:
        run = load_run(folder)
    except InputError:
        return {RECORD} if list(folder.glob("*")) == [folder / RANGE_TEST] else set()
    models = {run.model_file(stage).name for stage in run.stages}
    return {RECORD, METRICS, PAGE, DEV_DATA, LOGS, PLOTS, *models}
