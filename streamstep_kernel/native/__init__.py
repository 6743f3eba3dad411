"""The loops that numba compiles. Only `compiler.py` imports them.

They allocate nothing and raise nothing: the caller provides every buffer, with enough capacity.
Every number in them is a signed 64-bit integer.
"""
