"""Chooses the shipped model that a frame gets when none is named."""

from functools import cache

from edgeship.bundle import load_bundle
from edgeship.preprocessing import Preprocessing

FINE_MODEL, COARSE_MODEL = "ships", "ships-10m"
_COARSEST_FOR_FINE_M = 7.5 * 1.02  # pixels are measured, so with a little slack


def default_model(pixel_size_m: tuple[float, float] | None) -> str:
    """Returns the model for a pixel's width and height, or the fine one if those are unknown."""
    is_coarse = pixel_size_m and max(pixel_size_m) > _COARSEST_FOR_FINE_M
    return COARSE_MODEL if is_coarse else FINE_MODEL


def default_preprocessing(pixel_size_m: tuple[float, float] | None) -> Preprocessing:
    """Returns the default model's preprocessing, for reading a frame without running a model."""
    return _preprocessing_of(default_model(pixel_size_m))


@cache
def _preprocessing_of(model: str) -> Preprocessing:
    return load_bundle(model).preprocessing
