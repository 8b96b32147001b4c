"""The records of a scan's results, and the formats that they are written in and read from."""
