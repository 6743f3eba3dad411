#!/usr/bin/env python3
"""The usual tutorial mapper: prints `word<TAB>1` for each word."""

import sys

for line in sys.stdin:
    for word in line.split():
        print(f"{word}\t1")
