"""Counts words as they arrive."""

import streamstep

with streamstep.WordCounter() as counter:
    counter.feed("Orange orange apple")
    counter.feed("cherry apple orange")
    print(counter.collect().most_common())
