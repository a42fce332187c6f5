"""One incident of each kind of death and wait. `./dev bench incidents` runs them all."""

import pytest

from incidents import runner

QUICK = [
    "round1/join_before_draining",
    "round2/download_without_timeout",
    "round2/files_and_parts_share_a_pool",
    "round2/map_waits_for_killed_worker",
    "round2/signal_handler_logs",
    "round3/probed_port_is_taken",
    "round3/stale_build_lock",
]


@pytest.mark.parametrize("name", QUICK)
def test_the_first_finding_is_the_reported_cause(box, name):
    program = runner.PROGRAMS / f"{name}.py"
    runner.record(box, program)
    assert runner.misses(box, runner.label_of(program)) == []
    assert runner.misses(box, {"cause": ["compile"], "mentions": ["no_such_function"]})


def test_every_program_has_a_label_that_can_fail():
    labels = [runner.label_of(program) for program in runner.PROGRAMS.glob("round*/*.py")]
    labels += [runner.label_of(program) for program in runner.PROGRAMS.glob("serving*/*.py")]
    labels += [runner.label_of(program) for program in runner.PROGRAMS.glob("memory*/case*.py")]
    assert len(labels) == 126
    assert all(label.get("cause") or label.get("mentions") for label in labels)
