"""A job with no combiner: for each word, the length of the longest line that holds it."""

from mrjob.job import MRJob


class LongestLine(MRJob):
    def mapper(self, _, line):
        for word in line.split():
            yield word, len(line)

    def reducer(self, word, lengths):
        yield word, max(lengths)


if __name__ == "__main__":
    LongestLine.run()
