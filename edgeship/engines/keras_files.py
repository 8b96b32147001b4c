"""Checks that a Keras file holds only Keras's own layers, before Keras reads it.

Keras's safe mode has had holes, such as ignoring `.h5` files, so it is not relied on alone.
"""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras

# Keras's own classes that run code, or read other files, as they are loaded.
_UNSAFE = re.compile(
    r".*Lambda|__lambda__|TFSMLayer|TorchModuleWrapper|JaxLayer|FlaxLayer|.*Lookup"
    r"|TextVectorization"
)
_PARTS = (
    "activations|applications|constraints|dtype_policies|engine|initializers|layers|losses|metrics"
    "|models|ops|optimizers|regularizers"
)
_SAFE_MODULE = re.compile(rf"keras|keras(\.src)?(\.legacy)?\.({_PARTS})(\.\w+)*")


def code_in(path: Path) -> str | None:
    """Names the first part of a `.keras` or `.h5` file that is not plain Keras, if there is one."""
    for entry in _entries(_architecture(path)):
        name = entry["class_name"]
        module = entry.get("module")
        settings = entry.get("config")
        is_foreign = module not in (None, "builtins") and not _SAFE_MODULE.fullmatch(module)
        if name == "function":
            known = (keras.activations, keras.losses, keras.metrics)
            if is_foreign or not any(hasattr(group, str(settings)) for group in known):
                return f"the custom function {settings}"
        elif is_foreign or not name.isidentifier() or _UNSAFE.fullmatch(name):
            own_name = settings.get("name", "") if isinstance(settings, dict) else ""
            return f"the {name} layer {own_name}".strip()
    return None


def _architecture(path: Path) -> Any:
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
    else:
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise ValueError("it holds weights alone, and no architecture")
            config = json.loads(file.attrs["model_config"])
    config.pop("compile_config", None)  # the loss and the optimizer are never loaded
    return config


def _entries(config: Any) -> Iterator[dict[str, Any]]:
    """Yields every saved object in a configuration, however deep it lies."""
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for part in config:
            yield from _entries(part)
