"""Join term and document frequencies into tf-idf.parquet, and print each document's best word."""

import json
from pathlib import Path

from pyarrow import compute, parquet

terms = parquet.read_table("terms.parquet").rename_columns(["title", "word", "tf"])
documents = parquet.read_table("documents.parquet").rename_columns(["word", "df"])
table = terms.join(documents, "word")

metadata = json.loads(Path("documents/_streamstep.json").read_text())
idf = compute.ln(compute.divide(float(metadata["documents"]), table["df"]))
table = table.append_column("tf_idf", compute.multiply(table["tf"], idf))
table = table.sort_by([("title", "ascending"), ("tf_idf", "descending"), ("word", "ascending")])
parquet.write_table(table, "tf-idf.parquet")

best = table.group_by("title", use_threads=False).aggregate([("word", "first"), ("tf_idf", "max")])
for row in best.sort_by("title").to_pylist():
    print(f"{row['title']:12} {row['word_first']:11} {row['tf_idf_max']:.2f}")
