"""Finds, follows, explains and stops runs."""
