"""Prints the user and the time, in seconds, of each request in the Common Log Format."""

import sys
from datetime import datetime

for line in sys.stdin:
    _, _, user, time, zone, *_ = line.split()
    moment = datetime.strptime(time + zone, "[%d/%b/%Y:%H:%M:%S%z]")
    print(user, int(moment.timestamp()), sep="\t")
