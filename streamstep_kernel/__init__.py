"""The compiled fast path of the word count and the local runner's shuffle.

`native/` holds the loops, written for numba. `compiler.py` turns them into machine code once
per machine, `cache.py` keeps that code, and `loader.py` loads it without numba. The other modules
own the memory and call the loops. docs/kernel.md explains how to change it.
"""
