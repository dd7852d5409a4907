"""Starts Voila and JupyterLab, and limits which of the server's files a page may read."""
