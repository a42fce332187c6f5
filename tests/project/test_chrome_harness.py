"""Other tests trust the check of nesting, so these show that it notices a bad trace."""

import pytest

from support.chrome_trace import assert_strictly_nested, parse_trace


def trace_of(*ranges):
    template = '{{"ph":"X","name":"a","pid":1,"tid":{},"ts":{},"dur":{}}}'
    return parse_trace(f'{{"traceEvents":[{",".join(template.format(*r) for r in ranges)}]}}')


def test_touching_ranges_and_other_tracks_pass():
    # As floats, 0.1 + 0.2 is more than 0.3.
    assert_strictly_nested(trace_of((1, 0, 0.3), (1, 0.1, 0.2), (1, 0.3, 1), (2, 0.2, 5)))


@pytest.mark.parametrize(
    "ranges",
    [[(1, 0, 5), (1, 4, 1.001)], [(1, 5, -1)], []],
    ids=["one nanosecond over", "negative", "empty"],
)
def test_bad_traces_fail(ranges):
    with pytest.raises(AssertionError):
        assert_strictly_nested(trace_of(*ranges))
