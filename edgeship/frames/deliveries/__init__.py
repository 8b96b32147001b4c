"""What users hand over, such as folders, zips and tiles, and the frames that it holds."""
