"""Detections out: records, and the formats that they are written in."""
