"""Pixels in: any file or array becomes strips of 8-bit RGB, in which black means no data."""
