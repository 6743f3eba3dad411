"""Task steps: steps whose tasks read their own input and shuffle sorted blocks.

`protocol` defines what a kind of task implements. `local/` and `hadoop/` are the two transports.
"""
