"""The downlink: reports packed into a budget of bytes on board, and unpacked on the ground."""
