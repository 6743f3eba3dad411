"""The functions that streamstep and PySpark both run on the events."""

import streamstep


def map_purchase(event):
    if event["type"] == "buy":
        yield (event["page"], event["day"]), event["cents"]


def reduce_median(key, values):
    ordered = sorted(values)
    yield key, ordered[(len(ordered) - 1) // 2]


def transform_purchase(event):
    if event["type"] == "buy":
        yield {"page": event["page"].upper(), "user": event["user"], "tax": event["cents"] // 5}


@streamstep.batched
def map_purchases(batch):
    import pyarrow.compute as pc

    return batch.select(["page", "day", "cents"]).filter(pc.equal(batch["type"], "buy"))
