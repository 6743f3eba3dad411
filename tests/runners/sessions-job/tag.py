"""Marks each line as a plan or a session, by the file that it comes from."""

import os
import sys

source = os.environ["mapreduce_map_input_file"]  # noqa: SIM112
kind = "plan" if source.endswith("users.tsv") else "session"
for line in sys.stdin:
    user, value = line.split()
    print(user, kind, value, sep="\t")
