"""Prepares an AWS account for a first launch."""
