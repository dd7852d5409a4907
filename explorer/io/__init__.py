"""File input and output: matrix readers, results files, the history and CSV export."""
