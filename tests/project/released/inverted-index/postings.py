#!/usr/bin/env python3
"""Prints `word file<TAB>1` for each word."""

import os
import re
import sys

name = os.environ["mapreduce_map_input_file"].rpartition("/")[2]  # noqa: SIM112
for line in sys.stdin:
    for word in re.findall(r"\w+", line.lower()):
        print(f"{word} {name}\t1")
