"""Sweeps: `ranges` reads lists of values, `points` crosses them, `running` runs them, `curves` reads the results."""
