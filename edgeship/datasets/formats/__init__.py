"""A reader for each format in which labelling tools save labels."""
