"""Finds out which engines work on this machine, for `edgeship doctor`."""

from dataclasses import dataclass

from edgeship.bundle import Bundle
from edgeship.console import track
from edgeship.engines import AUTO_ORDER, ENGINE_SPECS, open_engine
from edgeship.errors import BundleError, EngineError


@dataclass(frozen=True)
class Diagnosis:
    """Says whether an engine gives a bundle's known answers. `detail` says on what, or why not."""

    engine: str
    works: bool
    detail: str


def diagnose_engines(bundle: Bundle) -> list[Diagnosis]:
    return [_diagnose(bundle, name) for name in track(list(ENGINE_SPECS), "Trying engines")]


def auto_choice(diagnoses: list[Diagnosis]) -> str | None:
    """Returns the working engine that `auto` prefers."""
    working = {diagnosis.engine for diagnosis in diagnoses if diagnosis.works}
    return next((name for name in AUTO_ORDER if name in working), None)


def _diagnose(bundle: Bundle, name: str) -> Diagnosis:
    try:
        engines = [open_engine(bundle, stage, name) for stage in bundle.stages.values()]
    except (EngineError, BundleError) as error:
        return Diagnosis(name, False, str(error))
    last = engines[-1]
    return Diagnosis(name, True, f"{last.detail}; gives the known answers in {last.precision}")
