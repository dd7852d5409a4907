"""Reads users' matrices from files, in the forms in which other programs save them."""

from explorer.io.matrices.base import AmbiguousVariable, Loaded
from explorer.io.matrices.options import ReadOptions
from explorer.io.matrices.reader import read_header, read_matrix

__all__ = ["AmbiguousVariable", "Loaded", "ReadOptions", "read_header", "read_matrix"]
