"""What can be derived from results: metrics, the roofline, advice, comparisons and crossovers."""

import explorer.experiments  # noqa: F401  accuracy.sampling and experiments import each other, and only this order works
