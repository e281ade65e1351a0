"""Runs: the cache of stages, records, and the grid of jobs."""
