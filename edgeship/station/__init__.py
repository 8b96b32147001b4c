"""Unattended work: a watched folder, a cluster, and a live sensor."""
