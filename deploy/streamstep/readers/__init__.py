"""Turns a file, or a byte range of one, into records or documents.

archives.py unpacks a file, registry.py detects its format, and reading.py calls that format's
module, which yields `Records`. A format's module is imported only when a file needs it.
"""

from streamstep.readers import counters
lazy from streamstep.readers.mapper_input import read_mapper_lines
lazy from streamstep.readers.model import Batch, ReadOptions, Text
lazy from streamstep.readers.reading import (
    find_missing_fields,
    read_records,
    read_splits,
    read_stream,
)
lazy from streamstep.readers.records import Records
lazy from streamstep.readers.registry import (
    INPUT_FORMATS,
    estimate_expansion,
    may_split,
    validate_options,
)
lazy from streamstep.readers.samples import (
    build_missing_field_error,
    check_sample,
    is_line_based,
    list_sample_fields,
    write_sample,
)

__all__ = [
    "INPUT_FORMATS",
    "Batch",
    "ReadOptions",
    "Records",
    "Text",
    "build_missing_field_error",
    "check_sample",
    "counters",
    "estimate_expansion",
    "list_sample_fields",
    "is_line_based",
    "read_mapper_lines",
    "may_split",
    "find_missing_fields",
    "read_records",
    "read_splits",
    "read_stream",
    "validate_options",
    "write_sample",
]
