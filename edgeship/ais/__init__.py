"""AIS broadcasts: reading their files, following each vessel, and pairing vessels with detections.

It needs the `ais` extra, and knows nothing of reports. `reports.ais.Ais` applies it to them.
"""
