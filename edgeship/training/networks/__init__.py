"""The Keras networks that recipes can name."""
