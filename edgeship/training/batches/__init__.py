"""The batches that each network learns from, with their targets."""
