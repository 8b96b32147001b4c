"""Keras models and how they are fitted. Needs the `train` extra."""
