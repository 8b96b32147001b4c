"""Places a frame on the Earth, and finds which areas of it are to be scanned."""
