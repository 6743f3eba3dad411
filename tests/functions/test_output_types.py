"""The types of what functions yield, in the output and in a later step."""

from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamstep import Job, JobFailed, Local, Refused, Step, run
from support import write_file

EVENING = datetime(2026, 1, 1, 22, tzinfo=ZoneInfo("America/New_York"))
LONG_DECIMAL = Decimal("12345678901.123456789012345678")


def run_items(items, *later_steps, output="out.parquet", **options):
    write_file("in.txt", "one line\n")
    steps = [Step(mapper=lambda _: items, **options), *later_steps]
    return list(run(Job("in.txt", output, steps), Local(workers=1)))


@pytest.mark.parametrize(
    "values",
    [
        [LONG_DECIMAL, 0, None],
        [10**30 + 1, Decimal("1.5")],
        [[LONG_DECIMAL, 1], [], None],
        [{"a": [{"b": EVENING}]}, None],
    ],
)
def test_output_keeps_values_exactly(values):
    records = [{"value": value} for value in values]
    assert run_items(records) == records


@pytest.mark.parametrize(
    "values",
    [
        [EVENING, EVENING.replace(tzinfo=None)],
        [[date(2026, 1, 1), datetime(2026, 1, 1, 12)]],
        [{"at": date(2026, 1, 1)}, {"at": datetime(2026, 1, 1, 12)}],
        [0.5] * 64 + [LONG_DECIMAL],
        [{f"key{index}": 1} for index in range(4000)],
    ],
)
def test_output_refuses_column_that_would_lose_data_or_memory(values):
    with pytest.raises(JobFailed) as caught:
        run_items([{"value": value} for value in values])
    assert caught.value.code == "unsupported_type"


def test_later_step_sees_time_zone():
    day = Step(mapper=lambda record: {"day": record["at"].date()})
    assert run_items([{"at": EVENING}], day) == [{"day": date(2026, 1, 1)}]


def test_sum_of_numpy_scalars_is_exact():
    pairs = [("a", np.int64(2**62))] * 2 + [("b", np.uint8(200)), ("b", np.uint8(100))]
    assert dict(run_items(pairs, reducer="sum", reducers=1)) == {"a": 2**63, "b": 300}


def test_record_as_value_has_no_path():
    assert run_items([("a", {"n": 1, "_path": "in.txt"})], reducer="first") == [("a", {"n": 1})]


def test_codec_suffix_on_output_is_refused():
    with pytest.raises(Refused) as caught:
        run_items([{"n": 1}], output="out.jsonl.gz")
    assert caught.value.code == "unsupported_output_format"
