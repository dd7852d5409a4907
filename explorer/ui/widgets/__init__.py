"""General-purpose widgets, which know nothing about experiments or results."""
