"""Builds and caches the Python interpreter and the packages that a job ships to its nodes."""
