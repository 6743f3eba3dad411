"""Builds a job and a runner from named options, for the command line and for job files."""
