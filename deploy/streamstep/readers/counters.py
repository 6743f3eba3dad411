"""The counters that readers increment."""

import re

from streamstep.readers.model import ReadOptions

DOCUMENTS = "Documents"
REPLACED = "Invalid characters replaced"
MALFORMED_RECORDS = "Broken JSON records skipped"
MALFORMED_ROWS = "Broken CSV rows skipped"
SKIPPED_MEMBERS = "Metadata files skipped in archives"
SKIPPED_SPLITS = "Splits skipped by their path"
WITH_FIELD = "Records with the field"
WITHOUT_FIELD = "Records without the field"
WITH_GROUP = "Records with the group field"


def get_field_counter(options: ReadOptions, field: str) -> str:
    """Return the name of `field`'s counter. It holds a number, as Hadoop restricts names."""
    fields = options.text_fields
    return WITH_FIELD if len(fields) == 1 else f"Records with field {fields.index(field) + 1}"


def get_group_counter(options: ReadOptions, field: str) -> str:
    """Return the name of the counter of records that have the group field `field`."""
    index = options.group_fields.index(field)
    return f"{WITH_GROUP} {index + 1}" if index else WITH_GROUP


def get_split_counter(field: str, is_present: bool) -> str:
    """Return the name of the counter of splits in which some record has `field`, or none."""
    name = re.sub(r"[^\w.*-]", "_", field)[-36:]
    return f"Splits {'with' if is_present else 'without'} the field {name}"
