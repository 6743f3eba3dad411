"""Seeded property tests of the shuffle's loops."""

from hypothesis import given
from hypothesis import strategies as st

from streamstep.runners.local.keyspec import KeySpec

fields = st.lists(
    st.sampled_from([b"", b"a", b"\0", b"\xff", b"-", b"0", b"1", b".", b",", b"x" * 70])
)
specs = st.builds(
    KeySpec,
    st.integers(1, 4),
    st.integers(1, 4),
    st.integers(0, 4),
    st.integers(0, 4),
    st.booleans(),
    st.booleans(),
)


@given(
    st.lists(fields.map(b"".join), max_size=60),
    st.lists(specs, min_size=1, max_size=3),
    st.sampled_from([b",", b",,"]),
)
def test_shuffle_keeps_every_record_whatever_keys(keys, key_specs, separator):
    from streamstep_kernel.records import Framer, Unframer, key_fields
    from streamstep_kernel.sorting import RunFile, Sorter, merge

    framer, by, runs = Framer(), key_fields(separator, key_specs), []
    with RunFile(".") as file:
        for part in (keys[::2], keys[1::2]):
            sorter, frames = Sorter(1000, 3), framer.frame(b"".join(key + b"\n" for key in part))
            partitions = framer.partitions(frames, 3, by)
            sorter.add(framer.with_sort_keys(frames, by), partitions)
            runs += [file.write(blocks) for _, blocks in sorter.drain()]
    lines = b"".join(map(Unframer(b"", has_sort_keys=True).lines, merge(runs, ".")))
    assert sorted(lines.split(b"\n")[:-1]) == sorted(keys)
