"""Definitions that every layer shares: array types, dtypes, errors, result records and units."""
