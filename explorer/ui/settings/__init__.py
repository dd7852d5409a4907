"""The side bar's form: the experiment, its parameters and the options of a run."""
