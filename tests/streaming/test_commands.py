from hypothesis import given
from hypothesis import strategies as st

from streamstep.streaming.commands import join_command, split_command


@given(st.lists(st.text("a \t'\"$\\é", min_size=1).filter(lambda w: not ("'" in w and '"' in w))))
def test_joined_arguments_are_split_into_same_arguments(words):
    assert split_command(join_command(words)) == words
