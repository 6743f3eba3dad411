"""The split planner, and the manifest that carries its shares."""

from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from streamstep.readers import estimate_expansion
from streamstep.storage import Entry
from streamstep.tasks.hadoop.manifest import format_share, parse_share
from streamstep.tasks.shares import MIN_SPLIT_BYTES, estimate_work, plan_shares

sizes = st.sampled_from([0, 1, 5000, 3 << 20, 70 << 20, 9 << 30]) | st.integers(0, 1 << 32)
files = st.lists(st.tuples(sizes, st.sampled_from(["", ".gz", ".bz2"])), min_size=1).map(
    lambda pairs: [Entry(f"/{n:04}{suffix}", size) for n, (size, suffix) in enumerate(pairs)]
)


def is_splittable(file):
    return not file.uri.endswith(".gz")


@given(files, st.integers(1, 40))
def test_plan_shares_covers_every_byte_once_and_in_order(files, share_count):
    shares = plan_shares(files, share_count, is_splittable)
    all_splits = list(chain.from_iterable(shares))
    assert len(shares) <= share_count
    assert all_splits == sorted(all_splits)
    for file in files:
        splits = [split for split in all_splits if split.file == file]
        assert [split.start for split in splits] == [0, *(split.end for split in splits[:-1])]
        assert splits[-1].end == file.size
        assert is_splittable(file) or len(splits) == 1


@given(files, st.integers(1, 40))
def test_plan_shares_exceeds_the_mean_only_by_an_unsplittable_file(files, share_count):
    loads = [
        sum(split.length * estimate_expansion(split.file) for split in share)
        for share in plan_shares(files, share_count, is_splittable)
    ]
    largest = max((estimate_work(file) for file in files if not is_splittable(file)), default=0)
    mean = sum(map(estimate_work, files)) / share_count
    assert max(loads) <= mean + largest + 7 * MIN_SPLIT_BYTES


def test_manifest_line_keeps_any_file_name_and_the_location_of_a_copy():
    odd = Entry("/in/a\tb\n\udcff é", 5, version="7")
    (share,) = plan_shares([odd, Entry("s3://b/k", 1, version="etag")], 1, is_splittable)

    line = format_share(share, {odd.uri: "s3://b/copy"})

    assert "\n" not in line and "\t" not in line
    parsed = parse_share(line.encode("ascii"), None, None, [])
    assert parsed[:2] == (share, {odd.uri: Entry("s3://b/copy", 5)})
