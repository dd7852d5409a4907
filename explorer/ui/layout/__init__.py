"""The frame around the results: the header, the run bar and the tabs."""
