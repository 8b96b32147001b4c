"""Labelled chips and scenes, their splits, and the scene simulator."""
