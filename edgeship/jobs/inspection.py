"""How frames would be read, for `edgeship inspect`. No model is run."""

from typing import Any

from edgeship.bundle import load_bundle
from edgeship.errors import InputError
from edgeship.frames.opening import open_frame
from edgeship.frames.options import FrameOptions
from edgeship.jobs.batch import FrameBatch
from edgeship.scan.defaults import default_model, default_preprocessing


def inspect_frames(
    inputs: list[str], options: FrameOptions, model: str | None
) -> tuple[list[dict[str, Any]], list[str]]:
    """Returns a record for each frame that opens, and a message for each input that does not."""
    preprocessing = default_preprocessing if model is None else load_bundle(model).preprocessing
    batch = FrameBatch(inputs)
    records = []
    errors = [failure.headline() for failure in batch.failures]
    for location in batch.locations:
        try:
            with open_frame(location, options, preprocessing) as frame:
                record = {
                    "frame": frame.name,
                    "model": model or default_model(frame.plan.pixel_size_m),
                    **frame.reading.as_json(),
                }
                if frame.plan.areas:
                    record["share_in_areas"] = frame.plan.areas.share()
                records.append(record)
        except InputError as error:
            errors.append(str(error))
    return records, errors
