"""Measuring a model's accuracy against labels, and its drift from Keras."""
