#!/usr/bin/env python3
"""Turns `word file<TAB>count` into a key of three fields: word, count and file."""

import sys

for line in sys.stdin:
    posting, count = line.rstrip("\n").split("\t")
    word, name = posting.split(" ", 1)
    print(word, count, name, sep="\t")
