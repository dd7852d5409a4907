"""The History tab, and the recorder that saves each run."""
