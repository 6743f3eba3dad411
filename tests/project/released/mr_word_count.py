"""A word count for mrjob that uses streamstep's word rule."""

from collections import Counter

from mrjob.job import MRJob

try:
    import mapper as word_rule  # In a task, FILES has put it beside this script.
except ImportError:
    from streamstep.bundle import mapper as word_rule


class MRWordCount(MRJob):
    FILES = [word_rule.__file__]

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--case", default="lower", choices=word_rule.CASES)

    def mapper_init(self):
        self.rule = word_rule.Rule("words", self.options.case)

    def mapper(self, _, line):
        yield from Counter(self.rule.words(line)).items()

    def reducer(self, word, counts):
        yield word, sum(counts)


if __name__ == "__main__":
    MRWordCount.run()
