"""From a training run to a bundle. Needs the `train` extra and ONNX Runtime."""
