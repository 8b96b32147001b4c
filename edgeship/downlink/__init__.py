"""Packs reports into a budget of bytes on board, and unpacks them on the ground."""
