#!/usr/bin/env python3
"""The usual tutorial reducer: sums the counts of adjacent equal keys."""

import sys

current, total = None, 0
for line in sys.stdin:
    word, count = line.split("\t")
    if word != current:
        if total:
            print(f"{current}\t{total}")
        current, total = word, 0
    total += int(count)
if total:
    print(f"{current}\t{total}")
