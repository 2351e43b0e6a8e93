"""Whole jobs, a module for each field. `benchmarks/whole_jobs.py` runs them."""
