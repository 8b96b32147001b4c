"""How far a model's last stage drifts from Keras, on chips that it never learnt or calibrated on.

    python benchmarks/drift.py BUNDLE RECIPE SHIPSNET

RECIPE is the one that BUNDLE was trained by, whose split says which chips are its test part.
"""

import sys
from pathlib import Path

from edgeship.bundle import load_bundle
from edgeship.engines import open_engine
from edgeship.evaluation.metrics import chip_outputs
from edgeship.evaluation.parity import engine_choices, stage_drifts
from edgeship.text_tables import aligned
from edgeship.training.recipe import load_recipe
from edgeship.training.sources import split_chips

if __name__ == "__main__":
    model, recipe, chips = sys.argv[1:]
    bundle = load_bundle(model)
    test = split_chips(Path(chips), load_recipe(recipe)).test
    *_, stage = bundle.stages.values()
    reference = chip_outputs(open_engine(bundle, stage, "keras"), test.images)
    drifts = stage_drifts(bundle, stage, reference, test.images, test.labels, engine_choices())
    print(aligned([drift.row() for drift in drifts if not drift.skipped]))
