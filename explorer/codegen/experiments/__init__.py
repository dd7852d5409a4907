"""Each experiment's job as plain Python and as C. A module here has the experiment's name, and defines CODE."""
