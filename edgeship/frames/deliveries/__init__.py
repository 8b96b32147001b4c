"""Finds the frames in what users hand over, such as folders, zips, tiles and STAC items."""
