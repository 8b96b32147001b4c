"""Pixels in. Opening a frame gives a header, a header and a model give a plan, and a source and a
plan give strips of 8-bit RGB."""
