#!/usr/bin/env python3
"""Lists each word's files. The secondary sort has already put the best one first."""

import sys
from itertools import groupby

records = (line.rstrip("\n").split("\t") for line in sys.stdin)
for word, group in groupby(records, lambda record: record[0]):
    print(word, " ".join(f"{name}:{count}" for _, count, name, _ in group), sep="\t")
