"""Accuracy against labels, and drift against Keras."""
