"""Verdicts on made-up jobs, whose faults and clocks are known exactly."""

import itertools
import json
import os
import random
import shutil

import pytest

from support.dump_file import read_values
from support.dump_writer import write_dump
from support.made_up_job import BEGIN_NS, FOREVER_MS, LOAD, Call, Job, S, Work, hang, with_fault

HOUR_NS = 3600 * S
KILLED = {"kind": "crash", "recovered": True, "reason": "the process ended without warning"}
AT_LOAD = LOAD._asdict()


def explain(box, *inputs):
    result = box.fr_dump(*(inputs or [box.dump_dir]), "--explain", "--json")
    return json.loads(result.stdout)


def blamed(box, *inputs):
    return [(f["verdict"], f["rank"]) for f in explain(box, *inputs)["findings"]]


def grid(size, width):
    """Rows and columns, as in tensor and data parallelism."""
    rows = {f"r{n}": list(range(n * width, (n + 1) * width)) for n in range(size // width)}
    groups = rows | {f"c{n}": list(range(n, size, width)) for n in range(width)}

    def step_of(rank):
        row, column = Call(group=f"r{rank // width}"), Call(group=f"c{rank % width}", bytes=64)
        return [Work(2, LOAD), Work(20), row, Work(5), column]

    return groups, step_of


def test_a_late_rank_is_named_with_its_own_line(box):
    Job(4, with_fault(2, hang, at_step=417), steps=500).dump_all(box.dump_dir)
    text = box.fr_dump(box.dump_dir, "--explain").stdout
    assert text.startswith(
        "Verdict  rank 2 never entered all_reduce #418 of group 0; "
        "for 61 s it has been in load_batch, data.py:88\n"
    )
    assert "ranks 0, 1 and 3 have waited" in text and "pid 1002 on node2" in text
    (finding,) = explain(box)["findings"]
    assert (finding["cause"], finding["rank"], finding["where"]) == ("collective", 2, AT_LOAD)
    assert finding["ms"] == pytest.approx(61_000, abs=30)
    assert finding["collective"] == {"group": "0", "sequence": 418, "kind": "all_reduce"}
    assert box.fr_dump(box.dump_dir).stdout.startswith(text.split("\n")[0])


def test_a_missing_file_is_not_a_death(box):
    job = Job(4, with_fault(2, hang))
    job.dump_all(box.dump_dir, but=[2], after_s=0.01, failed=True, kind="crash")
    explanation = explain(box)
    assert blamed(box) == [("no_dump", 2)] and explanation["missing_ranks"] == [2]
    assert "dead" not in json.dumps(explanation)
    job.dump(box.dump_dir / "node2", 2, after_s=0.005, incident="ring", **KILLED)
    assert blamed(box) == [("dead", 2)]
    assert explain(box)["findings"][0]["where"] == AT_LOAD
    assert "dumps of rank 2 from other incidents" in box.fr_dump(box.dump_dir, "--explain").stdout


def test_a_missing_file_does_not_hide_a_rank_that_is_known_to_be_late(box):
    Job(4, with_fault(2, hang)).dump_all(box.dump_dir, but=[1])
    assert blamed(box) == [("late", 2)]


def test_a_stopped_rank_is_blamed_even_inside_the_call(box):
    job = Job(4, lambda rank, step: [Work(5), Call(ms=FOREVER_MS if step == 9 else 1)], steps=10)
    job.dump_all(box.dump_dir, but=[3])
    job.dump(box.dump_dir, 3, reason="the process does not answer, and may be stopped")
    assert blamed(box) == [("stopped", 3)]


@pytest.mark.parametrize("options", [{}, {"kind": "crash", "tid": 7}, KILLED])
def test_all_ranks_entered_even_if_a_watchdog_or_a_scheduler_ended_them(box, options):
    job = Job(4, lambda rank, step: [Work(5), Call(ms=FOREVER_MS if step == 9 else 1)], steps=10)
    job.dump_all(box.dump_dir, **options)
    assert blamed(box) == [("all_entered", None)]


def test_a_rank_that_came_just_before_the_dump_was_still_late(box):
    def program(rank, step):
        late = [Work(60_000, LOAD)] if (rank, step) == (1, 9) else []
        return [*late, Work(5), Call(ms=FOREVER_MS if step == 9 else 1)]

    Job(4, program, steps=10).dump_all(box.dump_dir, after_s=0.2)
    assert blamed(box) == [("late", 1)]
    assert explain(box)["findings"][0]["where"] == AT_LOAD


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (Call(bytes=4100), "mismatch of size in #31 of group 0: rank 1 called all_reduce of 4100"),
        (Call("broadcast"), "mismatch of kind"),
        (Call(dtype="int32"), "mismatch of type"),
    ],
)
@pytest.mark.parametrize("size", [2, 4])
def test_a_mismatch_blames_the_minority_or_the_rank_that_changed(box, call, words, size):
    job = Job(size, with_fault(1, lambda actions: [Work(22), call]))
    job.dump_all(box.dump_dir, but=[0])
    job.dump(box.dump_dir, 0, kind="crash", tid=5)  # Gloo aborts the rank that receives too much
    assert blamed(box) == [("mismatch", 1)]
    assert words in explain(box)["summary"]


def test_with_no_majority_and_no_habit_nobody_is_singled_out(box):
    Job(2, lambda rank, step: [Call(bytes=8 + rank)]).dump_all(box.dump_dir)
    assert blamed(box) == [("mismatch", None)]


def test_sizes_that_may_differ_are_no_mismatch(box):
    program = with_fault(2, hang, lambda rank: [Work(9), Call("all_to_all", bytes=100 + rank)])
    Job(4, program).dump_all(box.dump_dir)
    assert blamed(box) == [("late", 2)]


@pytest.mark.parametrize("next_group", ["0", "1"])
@pytest.mark.parametrize("size", [2, 4])
def test_a_skipped_collective(box, next_group, size):
    def step_of(rank):
        return [Work(9), Call(), Work(1), Call("broadcast", next_group)]

    program = with_fault(1, lambda actions: actions[2:], step_of)
    Job(size, program, {"1": list(range(size))}).dump_all(box.dump_dir)
    assert blamed(box) == [("skipped", 1)]
    assert "rank 1 skipped all_reduce #" in explain(box)["summary"]


def test_a_late_rank_in_a_loop_of_repeating_calls_has_not_skipped(box):
    def step_of(rank):
        return [Call(), Work(1), Call("broadcast"), Work(1), Call(), Work(1), Call("barrier")]

    Job(4, with_fault(2, lambda a: a[:5] + hang(a), step_of)).dump_all(box.dump_dir)
    assert blamed(box) == [("late", 2)]


def test_a_cycle_is_named(box):
    groups = {"a": [0, 1], "b": [1, 2], "c": [2, 0]}
    job = Job(4, lambda rank, step: [Call(group="abc0"[rank])], groups)
    job.dump_all(box.dump_dir)
    (finding,) = explain(box)["findings"]
    assert (finding["verdict"], finding["rank"], finding["ranks"]) == ("cycle", None, [0, 1, 2])
    assert "rank 1 waits in all_reduce #1 of group b" in finding["evidence"]


def pipeline(rank):
    before = [Call("recv", peer=rank - 1)] if rank > 0 else []
    return [*before, Work(9), *([Call("send", peer=rank + 1)] if rank < 3 else [])]


def test_a_pipeline_is_followed_up_and_down_to_the_stage_that_hangs(box):
    Job(4, with_fault(1, hang, pipeline)).dump_all(box.dump_dir)
    (finding,) = explain(box)["findings"]
    assert (finding["verdict"], finding["rank"], finding["where"]) == ("late", 1, AT_LOAD)
    assert "rank 3 has waited in recv #31 from rank 2" in finding["evidence"]


def test_two_ranks_that_both_receive_first_are_a_cycle(box):
    Job(2, lambda rank, step: [Call("recv", peer=1 - rank)]).dump_all(box.dump_dir)
    assert explain(box)["summary"] == "ranks 0 and 1 wait for one another in a cycle"


@pytest.mark.parametrize("has_dump", [True, False])
def test_a_group_of_unknown_members(box, has_dump):
    program = with_fault(2, hang, lambda rank: [Work(9), Call(group="nccl:f00d")])
    job = Job(4, program, {"nccl:f00d": [0, 1, 2, 3]})
    job.dump_all(box.dump_dir, but=[] if has_dump else [2])
    assert blamed(box) == [("late" if has_dump else "no_dump", 2)]


def test_the_plugins_copy_of_a_group_adds_no_finding(box):
    job = Job(4, with_fault(2, hang))
    events = job.events

    def twice(*arguments):
        for event in events(*arguments):
            yield event
            if event.category == "collective":
                args = event.args | {"group": "nccl:f00d"}
                yield event._replace(args=args, number=event.number + 7)

    job.events = twice
    job.dump_all(box.dump_dir)
    (finding,) = explain(box)["findings"]
    assert (finding["rank"], finding["collective"]["group"]) == (2, "0")
    assert "nccl" not in finding["evidence"]


def changing_calls(job, change):
    events = job.events
    job.events = lambda rank, *rest: [
        change(rank, event) if event.category == "collective" else event
        for event in events(rank, *rest)
    ]
    return job


@pytest.mark.parametrize("verdict", ["late", "unexplained"])
def test_calls_whose_ends_were_not_seen(box, verdict):
    def unseen(rank, call):
        args = call.args | {"completion": "unknown"}
        return call._replace(lane="collectives", flags=0, end_ns=call.start_ns, args=args)

    job = Job(4, with_fault(2 if verdict == "late" else None, hang))
    changing_calls(job, unseen).dump_all(box.dump_dir)
    assert explain(box)["verdict"] == verdict
    assert blamed(box) == [("late", 2)] * (verdict == "late")


def test_a_rank_that_counts_from_elsewhere_is_not_taken_for_ahead_or_behind(box):
    def shifted(rank, call):
        offset = 1 + 5 * rank
        return call._replace(number=call.number + offset, args=call.args | {"counted_from": offset})

    changing_calls(Job(4, with_fault(2, hang)), shifted).dump_all(box.dump_dir)
    assert blamed(box) == [("late", 2)]


@pytest.mark.parametrize("seed", range(40))
def test_any_fault_in_any_grid_under_any_clocks(box, seed):
    rng = random.Random(seed)
    width = rng.choice([2, 3, 4])
    size = width * rng.choice([2, 3, 4])
    groups, step_of = grid(size, width)
    culprit = rng.randrange(size)
    verdict = ["late", "mismatch", "straggler", "healthy", "dead"][seed % 5]

    def straggling(rank, step):
        return [Work(15 if rank == culprit else 0.1, LOAD), *step_of(rank)]

    program = {
        "mismatch": with_fault(
            culprit, lambda a: [Work(22), Call(group=a[2].group, bytes=4)], step_of
        ),
        "straggler": straggling,
        # One long pause is not a slow rank.
        "healthy": with_fault(
            culprit, lambda a: [Work(3000, LOAD), *a], step_of, rng.randrange(30)
        ),
    }.get(verdict, with_fault(culprit, hang, step_of))
    job = Job(size, program, groups, seed=seed)
    job.knows_clocks = rng.random() < 0.5
    job.clock_ns.update({rank: rng.randint(-9 * HOUR_NS, 9 * HOUR_NS) for rank in range(size)})
    after_s = -0.05 if verdict in ("straggler", "healthy") else 61
    job.dump_all(box.dump_dir, but=[culprit] * (verdict == "dead"), after_s=after_s)
    if verdict == "dead":
        job.dump(box.dump_dir, culprit, after_s=0.01, incident="ring", **KILLED)
    explanation = explain(box)
    assert explanation["verdict"] == verdict
    assert [f["rank"] for f in explanation["findings"]] == [culprit] * (verdict != "healthy")
    if verdict in ("late", "straggler", "dead"):
        assert explanation["findings"][0]["where"] == AT_LOAD
    if verdict == "straggler":
        assert explanation["findings"][0]["ms"] == pytest.approx(15, abs=4)


def test_a_stragglers_usual_wait_is_no_hang(box):
    job = Job(4, lambda rank, step: [Work(5000 if rank == 1 else 1, LOAD), Work(50), Call()])
    job.dump_all(box.dump_dir, after_s=-1)
    assert blamed(box) == [("straggler", 1)]


def test_of_one_hangs_incidents_the_one_with_living_ranks_is_used(box):
    job = Job(4, with_fault(2, hang))
    job.clock_ns[1] = -5 * HOUR_NS
    job.knows_clocks = False
    job.dump_all(box.dump_dir, after_s=-0.3, incident="healthy")
    job.dump_all(box.dump_dir, but=[0], incident="hang")
    job.dump_all(box.dump_dir, but=[2], after_s=600, failed=True, kind="crash", incident="end")
    job.dump(box.dump_dir, 2, after_s=600.1, incident="ring", **KILLED)
    for age, path in enumerate(box.dumps()):
        os.utime(path, (1e9 - age, 1e9 - age))
    explanation = explain(box)
    assert blamed(box) == [("late", 2)]
    assert [origin["incident"] for origin in explanation["used"]] == ["end"] + ["hang"] * 3


def test_a_hung_job_that_was_killed_whole_blames_the_rank_that_hung(box):
    job = Job(4, with_fault(2, hang))
    for rank in range(4):
        job.dump(box.dump_dir, rank, after_s=300 + rank / 10, incident=f"ring{rank}", **KILLED)
    assert blamed(box) == [("late", 2)]


def test_ranks_that_dumped_without_a_store_are_put_together(box):
    job = Job(4, with_fault(2, hang))
    job.knows_clocks = False
    for rank in range(4):
        job.clock_ns[rank] = rank * HOUR_NS
        job.dump(box.dump_dir / f"node{rank}", rank, after_s=60 + rank, incident=f"own{rank}")
    assert blamed(box) == [("late", 2)]
    assert box.fr_dump(box.dump_dir).stdout.startswith("Verdict  rank 2 never entered")


@pytest.mark.parametrize("stale", ["before the hang", "an earlier run"])
def test_an_old_dump_does_not_stand_in_for_a_missing_one(box, stale):
    job = Job(4, with_fault(2, hang))
    job.dump_all(box.dump_dir, but=[2])
    if stale == "before the hang":
        job.dump(box.dump_dir, 2, after_s=-0.015, incident="old")
    else:
        earlier = Job(4, with_fault(2, hang), begin_ns=BEGIN_NS - 100 * S, first_pid=500)
        earlier.dump(box.dump_dir, 2, incident="old", **KILLED)
    assert blamed(box) == [("no_dump", 2)]
    assert "left out: 1 other incident" in explain(box)["notes"][-1]


def test_the_newest_run_is_explained_whatever_the_clocks_say(box):
    old = Job(4, with_fault(1, hang), begin_ns=BEGIN_NS - HOUR_NS, first_pid=500)
    old.clock_ns.update(dict.fromkeys((1, 2, 3), 8 * HOUR_NS))
    Job(4, with_fault(3, hang)).dump_all(box.dump_dir, incident="new")
    files = old.dump_all(box.dump_dir, but=[0], incident="old")
    assert blamed(box) == [("late", 3)]
    assert blamed(box, *files) == [("late", 1)]


def test_a_later_run_that_crashed_while_starting_is_not_hidden_by_an_old_hang(box):
    Job(4, with_fault(2, hang)).dump_all(box.dump_dir)
    later = Job(4, lambda *_: [Work(9)], begin_ns=BEGIN_NS + HOUR_NS, first_pid=2000)
    later.dump(box.dump_dir, 1, after_s=0, kind="crash", incident="start")
    assert blamed(box) == [("dead", 1)]


def test_a_rank_that_hung_before_its_first_collective_and_was_dumped_by_hand(box):
    job = Job(4, with_fault(2, hang, at_step=0))
    job.dump_all(box.dump_dir, but=[2])
    job.dump(box.dump_dir, 2, after_s=900, kind="external", incident="by hand")
    assert blamed(box) == [("late", 2)]


def test_helpers_and_children_that_inherit_a_rank_are_not_ranks(box):
    job = Job(4, with_fault(2, hang))
    real = job.dump_all(box.dump_dir)
    header = job.header(1, job.last_ns + 61 * S)
    write_dump(box.dump_dir, header | {"pid": 7, "groups": {}}, [])
    write_dump(box.dump_dir, header | {"pid": 8, "rank": None}, [])
    assert blamed(box) == [("late", 2)]
    assert [origin["file"] for origin in explain(box)["used"]] == [str(path) for path in real]
    assert len(box.summary(box.dump_dir)["processes"]) == 6
    real[1].unlink()
    assert blamed(box) == [("late", 2)]


def test_a_dump_without_collectives_or_spans_says_what_to_add(box):
    write_dump(box.dump_dir, Job(1, lambda *_: [Work(1)]).header(0, BEGIN_NS), [])
    explanation = explain(box)
    assert (explanation["verdict"], explanation["findings"]) == ("unexplained", [])
    assert "mark the work with contprof.span()" in explanation["summary"]


def test_only_the_end_of_the_overview_is_read_and_damage_is_told(box):
    paths = Job(4, with_fault(2, hang, at_step=2900), steps=3000).dump_all(box.dump_dir)
    blocks = [at for at, block in read_values(paths[2]).items() if block.get("lane") == "overview"]

    def spoil(offset):
        with paths[2].open("r+b") as file:
            file.seek(offset + 20)
            file.write(b"spoilt")

    spoil(blocks[len(blocks) // 2])
    (box.dump_dir / "copy-cut-short.frd").write_bytes(b"")
    result = box.fr_dump(box.dump_dir, "--explain")
    assert "data.py:88" in result.stdout and result.stderr.count("warning") == 1
    spoil(blocks[-1])
    result = box.fr_dump(box.dump_dir, "--explain")
    assert "rank 2 never entered" in result.stdout and "is damaged" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["nowhere", "--explain"], 1, "cannot read nowhere"),
        (["rings", "--explain"], 1, "there is no dump"),
        (["-", "--explain"], 1, "in stdin"),
        (["--explain", "--to", "chrome"], 2, "excludes"),
        (["--per-rank"], 2, "give -o a folder"),
    ],
)
def test_wrong_use(box, arguments, status, words):
    assert words in box.fr_dump(*arguments, status=status).stderr


def test_the_summary_of_many_ranks_is_short(box):
    Job(300, with_fault(257, hang, at_step=2), steps=3).dump_all(box.dump_dir)
    text = box.fr_dump(box.dump_dir, "--full").stdout
    assert text.startswith("Verdict  rank 257 never entered") and text.count("\n") < 60
    assert "ranks 0-256 and 258-299 have waited" in text and "Rank     257 of 300" in text


@pytest.mark.parametrize("differs", ["pid", "host"])
def test_an_earlier_run_that_hung_at_the_same_call_is_not_taken_for_this_one(box, differs):
    earlier = Job(4, with_fault(2, hang), first_pid=500 if differs == "pid" else 1000)
    earlier.hosts = "pod" if differs == "host" else "node"
    earlier.dump_all(box.dump_dir, incident="earlier")
    again = Job(4, with_fault(2, hang), begin_ns=BEGIN_NS + S // 10)
    again.dump_all(box.dump_dir, but=[0], incident="later")
    assert (explain(box)["incident"], blamed(box)) == ("later", [("late", 2)])


@pytest.mark.parametrize("failed", [False, True])
def test_evidence_puts_each_rank_in_its_own_call(box, failed):
    job = Job(3, with_fault(1, lambda actions: [Work(22), Call("barrier", bytes=0)]))
    job.dump_all(box.dump_dir, but=[2], failed=failed)
    job.dump(box.dump_dir, 2)
    evidence = explain(box)["findings"][0]["evidence"]
    assert f"rank 1 {'' if failed else 'has '}waited in barrier #31" in evidence
    assert ("rank 2 has" if failed else "ranks 0 and 2 have") + " waited in all_reduce" in evidence


def test_ranks_whose_sizes_lawfully_differ_are_not_given_one_size(box):
    program = with_fault(3, lambda _: [Call()], lambda rank: [Call("all_to_all", bytes=9 + rank)])
    Job(4, program).dump_all(box.dump_dir)
    assert "2 called all_to_all;" in explain(box)["summary"]


def test_a_sender_is_not_said_to_wait_in_a_receive(box):
    calls = [Call("send", peer=1, ms=FOREVER_MS), Call("recv", peer=0, ms=FOREVER_MS)]
    Job(2, lambda rank, step: [calls[rank]], steps=1).dump_all(box.dump_dir)
    evidence = explain(box)["findings"][0]["evidence"]
    assert "rank 0 has waited in send #1" in evidence and "rank 1 has waited in recv #1" in evidence


def test_ranks_that_hang_at_one_line_are_one_finding(box):
    groups, step_of = grid(4, 2)

    def program(rank, step):
        return hang([]) if rank in (0, 3) and step == 9 else step_of(rank)

    Job(4, program, groups).dump_all(box.dump_dir)
    (finding,) = explain(box)["findings"]
    assert (finding["ranks"], finding["where"]) == ([0, 3], AT_LOAD)
    assert "rank 3 never entered all_reduce #10 of group r1" in finding["summary"]


def with_steps(job):
    """Each step ends with its rank's call."""
    events = job.events

    def stepped(*arguments):
        found = events(*arguments)
        calls = [event for event in found if event.lane == "collectives"]
        step = {"lane": "overview", "category": "step", "name": "step", "args": {}}
        steps = [b._replace(start_ns=a.end_ns, **step) for a, b in itertools.pairwise(calls)]
        overview = [event for event in found if event.lane == "overview"] + steps
        others = [event for event in found if event.lane != "overview"]
        return others + sorted(overview, key=lambda event: event.end_ns)

    job.events = stepped
    return job


@pytest.mark.parametrize(
    ("pause_ms", "kind", "verdict"),
    [(400, "call", "straggler"), (20_000, "call", "slow"), (400, "latency", "slow")],
)
def test_a_straggler_and_one_slow_step_are_weighed_by_all_that_they_cost(
    box, pause_ms, kind, verdict
):
    def step_of(rank):
        return [Work(20), Work(60 if rank == 1 else 0.1, LOAD), Call()]

    job = Job(2, with_fault(1, lambda a: [Work(pause_ms), *a], step_of, 70), steps=100)
    with_steps(job).dump_all(box.dump_dir, after_s=0.01, kind=kind)
    assert explain(box)["verdict"] == verdict


def test_the_newest_incident_goes_by_the_dumps_own_times(box):
    job = Job(1, lambda *_: [Work(1)])
    paths = [job.dump(box.dump_dir, 0, after_s=n, incident=f"i{n}", kind="call") for n in range(3)]
    for age, path in enumerate(paths):
        os.utime(path, (1e9 - age, 1e9 - age))
    assert box.summary(box.dump_dir)["trigger"]["incident"] == "i2"
    listed = json.loads(box.fr_dump("--list", box.dump_dir, "--json").stdout)["dumps"]
    assert [dump["path"] for dump in listed] == [str(path) for path in paths]


def test_one_file_brings_in_the_rest_of_its_incident(box):
    old = Job(4, with_fault(1, hang), begin_ns=BEGIN_NS - HOUR_NS, first_pid=500)
    files = old.dump_all(box.dump_dir, incident="old")
    Job(4, with_fault(3, hang)).dump_all(box.dump_dir, incident="new")
    assert blamed(box, files[0]) == blamed(box, files[2], files[3]) == [("late", 1)]
    alone = shutil.copy(files[0], box.folder)
    assert explain(box, alone)["missing_ranks"] == [1, 2, 3]


def test_one_file_brings_in_a_process_that_is_no_rank(box):
    job = Job(2, lambda *_: [Work(1)])
    peer = write_dump(box.dump_dir, job.header(0, BEGIN_NS) | {"rank": None}, [])
    write_dump(box.dump_dir, job.header(1, BEGIN_NS, kind="gpu_error") | {"rank": None}, [])
    assert explain(box, peer)["verdict"] == "gpu_error"


def test_a_jobs_folder_stands_for_every_dump_of_its_incident_once(box):
    job = Job(2, lambda rank, step: [Work(5), Call()])
    first, _ = job.dump_all(box.dump_dir, after_s=0.1)
    job.dump(box.dump_dir, 0, after_s=0.2, kind="gpu_error")
    helper = job.header(0, job.last_ns) | {"pid": 8, "rank": None}
    write_dump(box.dump_dir / "node0", helper, [])
    shutil.copy(first, box.dump_dir / "node0")
    assert len(box.summary(box.dump_dir)["processes"]) == 4
    explanation = explain(box)
    assert explanation["verdict"] == "gpu_error" and "no rank" not in str(explanation["notes"])
