import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamstep import Refused
from streamstep.runners.local.keyspec import KeySpec, parse_key_specs

numbers = st.integers(1, 999_999_999)
specs = st.builds(KeySpec, numbers, numbers, numbers, numbers, st.booleans(), st.booleans())


@given(st.lists(specs, min_size=1, max_size=4), st.sampled_from(["-k", "-k ", "-k0"]))
def test_key_specifications_are_read_as_they_were_written(written, start):
    text = " ".join(
        f"{start}{first}.{char}{'n' * numeric},{last}.{last_char}{'r' * reverse}"
        for first, char, last, last_char, numeric, reverse in written
    )
    assert parse_key_specs(text) == written


@pytest.mark.parametrize("text", ["-k0", "-k1.0", "-k1,0", "-k", "-k1,", "-k1x", "-k" + "9" * 10])
def test_key_specification_that_is_out_of_range_is_refused(text):
    with pytest.raises(Refused, match="is not a key specification"):
        parse_key_specs(text)


def test_flags_without_key_apply_to_keys_without_flags():
    assert parse_key_specs("-nr -k2.3,4 -k 1r") == [
        KeySpec(2, 3, 4, 0, True, True),
        KeySpec(reverse=True),
    ]
