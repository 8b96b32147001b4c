"""Measuring the speed and drift of every engine, for one table."""
