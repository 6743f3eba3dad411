"""The names of markers and metadata, which are not input, and of tables that cannot be read."""

import re

from streamstep.model.errors import Refused

_METADATA = re.compile(
    r"\..*|_(SUCCESS|temporary|logs|(common_|spark_)?metadata|(committed|started)_\w+)"
    r"|_streamstep.*|__MACOSX|__pycache__|.*_\$folder\$"
    r"|dataset_(infos?|dict)\.json|cache-[0-9a-f]{16}.*\.arrow",  # Hugging Face
    re.DOTALL,
)
_DESCRIPTION = re.compile(r"(?i:readme|licen[cs]e)(\.md|\.txt)?")
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_ICEBERG_METADATA = re.compile(r"(v\d+|\d{5}-[0-9a-f-]{36})(\.gz)?\.metadata\.json")


def is_metadata(name: str, has_fields: bool) -> bool:
    """Return whether the file or directory `name` is skipped. A README is, if `has_fields`."""
    return bool(_METADATA.fullmatch(name) or (has_fields and _DESCRIPTION.fullmatch(name)))


def refuse_table(name: str, directory: str) -> None:
    """Raise Refused if `name`, found under `directory`, belongs to a table's transaction log."""
    if table := TABLE_LOGS.get(name) or (_ICEBERG_METADATA.fullmatch(name) and "Iceberg"):
        raise Refused(
            f"{directory} holds a table in the {table} format, whose files include deleted and "
            "superseded rows.",
            f'Export a snapshot and read that. In Spark: spark.read.format("{table.lower()}")'
            ".load(TABLE).write.parquet(DIRECTORY)",
            code="unsupported_table",
            path=directory,
        )
