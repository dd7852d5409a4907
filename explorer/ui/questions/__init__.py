"""The gallery of questions, and their answers."""
