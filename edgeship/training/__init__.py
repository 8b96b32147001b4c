"""Keras models and how they are fitted. Needs the `train` extra."""

import logging
import os

# oneDNN trains twice as fast. TensorFlow reads this as it loads, and by itself skips it on AMD.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Each network is traced once for each shape of its input, which is as it should be.
logging.getLogger("tensorflow").addFilter(lambda line: "retracing" not in line.getMessage())
