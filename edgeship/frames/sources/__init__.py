"""Decoders. Each gives a header, and rows of values just as they are stored."""
