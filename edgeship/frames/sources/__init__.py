"""Decoders for each kind of file. Each gives a header, and rows of values as they are stored."""
