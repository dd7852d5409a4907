"""Checks a method's output against NumPy, and turns the difference into a verdict."""
