"""What can be derived from results: metrics, the roofline, advice, comparisons and crossovers."""
