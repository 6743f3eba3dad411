"""Prints each session with its user's plan, which arrives before that user's sessions."""

import sys

known_user = plan = None
for line in sys.stdin:
    user, kind, value = line.split()
    if kind == "plan":
        known_user, plan = user, value
    else:
        print(user, plan if user == known_user else "unknown", value, sep="\t")
