"""Sweeps: `ranges` parses lists of values, `grid` combines them into points, and `runner` runs and saves them."""
