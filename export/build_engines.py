"""Build the TensorRT engines of some bundles, on the machine that will run them.

    python export/build_engines.py ships bundles/vgg16

It builds every precision, then starts each engine and checks its known answers, so that nothing is
left to find out during a pass. It needs neither TensorFlow nor rasterio.
"""

import argparse
import sys

from edgeship.bundle import load_bundle
from edgeship.engines import ENGINE_SPECS, open_engine
from edgeship.engines.gpu.tensorrt_builder import build_ahead
from edgeship.errors import EdgeshipError, needs_extra


def main(models: list[str]) -> None:
    kind = ENGINE_SPECS["tensorrt"]
    for bundle in map(load_bundle, models):
        with needs_extra(kind.extra, "Building engines"):
            for path, _ in build_ahead(bundle, kind.precisions):
                print(path)
        for stage in bundle.stages.values():
            for precision in kind.precisions:
                engine = open_engine(bundle, stage, "tensorrt", precision)
                print(f"{bundle.name} {stage.name} {precision}: right on {engine.detail}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", metavar="BUNDLE")
    try:
        main(parser.parse_args().models)
    except EdgeshipError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
