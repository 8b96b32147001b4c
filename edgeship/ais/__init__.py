"""Reads AIS files, follows each vessel's track, and pairs the tracks with detections.

The package needs the `ais` extra and knows nothing of reports. `reports.ais.Ais` applies it to
them.
"""
