"""Keras models and how they are fitted. Needs the `train` extra."""

import os

# oneDNN trains twice as fast. TensorFlow reads this as it loads, and by itself skips it on AMD.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
