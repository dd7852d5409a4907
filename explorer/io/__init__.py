"""Files: the readers of users' matrices, and the store of results."""
