"""What a frame's values mean: its bands, its no-data, its dead lines and its tone curve."""
