"""A slow function over a few strings. Each worker takes the next string as soon as it is free."""

import time

import streamstep


def vowels(word):
    time.sleep(len(word) / 50)
    return sum(letter in "aeiou" for letter in word)


print(streamstep.map_reduce(vowels, list, ["harbourmaster", "tide", "ferry", "quay"]))
