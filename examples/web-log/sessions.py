"""Cuts each user's requests into sessions, and joins them with the user's plan."""

from datetime import datetime, timedelta
from pathlib import Path

MAX_IDLE = timedelta(minutes=30)
PLANS = dict(line.split() for line in Path("users.tsv").read_text().splitlines())


def mapper(line):
    _, _, user, time, zone, *_ = line["text"].split()
    yield user, datetime.strptime(time + zone, "[%d/%b/%Y:%H:%M:%S%z]")


def reducer(user, times):
    sessions = []
    for time in sorted(times):
        if not sessions or time - sessions[-1][-1] > MAX_IDLE:
            sessions.append([])
        sessions[-1].append(time)
    for session in sessions:
        yield {"user": user, "plan": PLANS.get(user), "start": session[0], "pages": len(session)}
