"""The panels that show the result of one run."""
