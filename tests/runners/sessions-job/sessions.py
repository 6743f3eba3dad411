"""Prints the user and the number of pages of each session. Half an idle hour ends a session."""

import sys
from itertools import groupby

IDLE_SECONDS = 30 * 60

for user, requests in groupby((line.split() for line in sys.stdin), key=lambda row: row[0]):
    pages, previous = 0, 0
    for _, time in requests:
        if pages and int(time) - previous > IDLE_SECONDS:
            print(user, pages, sep="\t")
            pages = 0
        pages, previous = pages + 1, int(time)
    print(user, pages, sep="\t")
