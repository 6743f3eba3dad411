"""Estimates a job's time, disk space and cost, and chooses the nodes and containers for it."""
