"""Scanning many frames: on threads, in worker processes or on a Dask cluster."""
