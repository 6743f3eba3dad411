"""Function jobs: a step whose mapper and reducer are Python functions over typed records."""
