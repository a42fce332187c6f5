from dataclasses import asdict

import pytest

from faults.harness import Fault
from faults.scoring import score


def fault(ms, *args, **named):
    return asdict(Fault(*args, **named)) | {"ms": ms}


def found(cause, ms, function=None, op=None, **more):
    where = {"function": function, "op": op} if function or op else None
    return {"cause": cause, "ms": ms, "where": where, **more}


SORT = fault(300, "op", "rank_items", ops="aten::sort")
LATE = fault(200, "collective blocked", "upload", rank=1)


@pytest.mark.parametrize(
    ("faults", "findings", "missed"),
    [
        ([SORT], [found("op", 359, "Model.rank_items.<locals>.<listcomp>")], ""),
        ([SORT], [found("op", 241, op="aten::sort")], ""),
        ([SORT], [found("op", 361, "rank_items")], "ms"),
        ([SORT], [found("op", 300, "rank_items.<locals>.key")], "where"),
        ([SORT], [found("python", 300), found("op", 300, "rank_items")], "cause where"),
        ([SORT], [], "cause ms where"),
        ([LATE], [found("blocked", 200, "upload", rank=1)], ""),
        ([LATE], [found("collective", 200, "upload", rank=0)], "where"),
        (
            [LATE, SORT],
            [found("op", 300, "rank_items"), found("blocked", 200, "upload", rank=1)],
            "",
        ),
        ([LATE, SORT], [found("op", 300, "rank_items")], "cause ms where"),
        ([fault(300, "cpu_starved")], [found("cpu_starved", 300)], ""),
        ([], [], ""),
        ([], [found("unknown", 3)], "silent"),
    ],
)
def test_what_is_missed(faults, findings, missed):
    assert [
        name for name, is_met in score(faults, findings).items() if not is_met
    ] == missed.split()
