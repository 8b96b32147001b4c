"""Where a frame lies on the Earth, and which areas of it are to be scanned."""
