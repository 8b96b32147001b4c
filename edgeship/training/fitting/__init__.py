"""The training loop, with its optimiser, its precision and its learning-rate range test."""
