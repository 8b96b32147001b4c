"""Turning a run or a user's classifier into a bundle. Needs the `train` extra and ONNX Runtime."""
