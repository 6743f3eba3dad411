from hypothesis import given
from hypothesis import strategies as st

from streamstep.runners.local.reporter import Reporter

LINES = ["reporter:counter:g,n,3", "reporter:counter:g,n", "reporter:status:busy", "é reporter:"]


@given(st.lists(st.sampled_from(LINES)), st.integers(1, 40))
def test_reports_do_not_depend_on_where_stderr_is_cut(lines, size):
    reporter, data = Reporter(), "\n".join(lines).encode()
    for at in range(0, len(data), size):
        reporter.feed(data[at : at + size])
    assert reporter.finish().splitlines() == [line for line in lines if line == LINES[3]]
    assert reporter.counters == (
        {"g": {"n": 3 * lines.count(LINES[0])}} if LINES[0] in lines else {}
    )
