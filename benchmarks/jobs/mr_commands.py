"""The two tutorial scripts, as mrjob runs commands."""

from mrjob.job import MRJob


class Commands(MRJob):
    FILES = ["print_per_word.py", "sum_adjacent.py"]

    def mapper_cmd(self):
        return "python3 print_per_word.py"

    def reducer_cmd(self):
        return "python3 sum_adjacent.py"


if __name__ == "__main__":
    Commands.run()
