"""A ground station: a watched inbox, and the outbox that gets a report for each frame."""
