"""Runs jobs that were written for mrjob. Only this package uses mrjob's private methods."""
