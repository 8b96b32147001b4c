"""A trainer for each kind of recipe. It builds the networks, fits them and chooses thresholds."""
