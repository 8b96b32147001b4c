"""Scanning a live sensor on board, for `edgeship stream`."""
