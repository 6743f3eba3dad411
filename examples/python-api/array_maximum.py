"""The maximum of a large array. Its slices reach the workers through shared memory."""

import numpy as np

import streamstep

numbers = np.arange(20_000_000) % 1_000_003
print(streamstep.map_reduce(np.max, max, np.array_split(numbers, 8)))
