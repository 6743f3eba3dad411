"""Halves each number, and counts those that are still above 1."""

from mrjob.job import MRJob
from mrjob.protocol import JSONProtocol


class MRHalve(MRJob):
    INPUT_PROTOCOL = JSONProtocol

    def mapper(self, name, number):
        self.increment_counter("halve", "above 1", int(number // 2 > 1))
        yield name, number // 2


if __name__ == "__main__":
    MRHalve.run()
