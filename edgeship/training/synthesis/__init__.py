"""Pictures to learn from, put together from real and simulated parts, with exact labels."""
