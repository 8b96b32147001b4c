"""Speed and drift of every engine, in one table."""
