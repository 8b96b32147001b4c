"""Finds where cloud hides the ground. Cloud changes the coverage, never what a model sees."""
