"""Profiles a user's script: records its products and FFTs, benchmarks those that matter, and forecasts the gain.

`functions`, `instrument`, `recorder` and `child` run in the script's process. They import only the standard library,
so that the script can still set variables such as OMP_NUM_THREADS before NumPy loads.
"""
