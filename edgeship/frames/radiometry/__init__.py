"""Interprets a frame's values: its bands, its no-data, its dead lines and its tone curve."""
