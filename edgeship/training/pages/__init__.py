"""The HTML page and the plots that describe a training run."""
