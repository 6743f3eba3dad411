"""A baseline word count with a regular expression and a Counter. Its start-up time is minimal."""

import re
import sys
from collections import Counter

WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")

if __name__ == "__main__":
    counts = Counter(WORD.findall(sys.stdin.read().lower()))
    sys.stdout.writelines(f"{word}\t{count}\n" for word, count in sorted(counts.items()))
