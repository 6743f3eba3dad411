"""What an MRJob's tasks run. This directory is shipped with each step as `streamstep_mrjob`.

A user's `python_bin` may run it, so it needs only Python 3.9 and mrjob, and uses relative imports.
"""

SPEC_FILE = "streamstep-mrjob.json"
