"""--explain on the dumps of PyTorch's own flight recorder."""

import gzip
import json
import os
import pickle
import random
import re
from pathlib import Path

import pytest

from support.made_up_job import Job, hang, with_fault
from support.torch_dumps import FORMS, save_all, warmed_up

REAL_HANGS = Path(__file__).parents[3] / "shared/real/nccl-hangs"
DURATION = re.compile(r"\d (ns|us|µs|ms|s|min)\b")


def explain(box, *inputs):
    result = box.fr_dump(*(inputs or [box.dump_dir]), "--explain", "--json")
    assert result.stderr == ""
    return json.loads(result.stdout)


def blamed(box, *inputs):
    return [(f["verdict"], f["ranks"]) for f in explain(box, *inputs)["findings"]]


def late_job(culprit=2, size=4, **options):
    ranks = warmed_up(size, **options)
    for rank in ranks:
        if rank.rank != culprit:
            rank.call(done=False)
    return ranks


@pytest.mark.skipif(not REAL_HANGS.is_dir(), reason=f"{REAL_HANGS} is absent")
@pytest.mark.parametrize(
    ("name", "verdict", "ranks"),
    [("gpu_error_1st", "gpu_error", [12, 14]), ("lock_gil_1st", "late", [9, 14])],
)
def test_real_nccl_hangs_give_exactly_their_injected_ranks(box, name, verdict, ranks):
    assert blamed(box, REAL_HANGS / name) == [(verdict, ranks)]
    assert blamed(box, *REAL_HANGS.glob(f"{name}/_dump_*")) == [(verdict, ranks)]
    assert not DURATION.search(box.fr_dump(REAL_HANGS / name, "--explain").stdout)


def test_real_gloo_dumps_in_each_form(box):
    pytest.importorskip("torch")
    code = """
        import pathlib, torch, torch.distributed as dist
        from support.gloo_ranks import join_group, run_ranks

        def body(rank):
            contprof.start()
            join_group(rank, 3)
            pair = dist.new_group([1, 2])
            for _ in range(3):
                dist.all_reduce(torch.zeros(4))
            if rank != 0:
                dist.barrier(pair)
            if rank != 1:
                dist.all_reduce(torch.zeros(4), async_op=True)
            c10d = torch._C._distributed_c10d
            time.sleep(0.2)  # torch notes a call's end on another thread
            pathlib.Path(f"whole/trace_{rank}").write_bytes(c10d._dump_fr_trace())
            pathlib.Path(f"active/trace_{rank}").write_bytes(c10d._dump_fr_trace(True, True, True))
            pathlib.Path(f"json/{rank}.json").write_bytes(c10d._dump_fr_trace_json())
            contprof.dump()
            open(f"done{rank}", "w")
            wait_for(lambda: all(os.path.exists(f"done{other}") for other in range(3)))

        for folder in ("whole", "active", "json", "attached"):
            os.mkdir(folder)
        run_ranks(3, body)
    """
    box.run(code, env={"TORCH_FR_BUFFER_SIZE": "100"})
    for rank in range(3):
        output = f"attached/rank{rank}-v2.json"
        box.fr_dump(min(box.dump_dir.glob(f"{rank}/*")), "--attachment", "torch_gloo", "-o", output)
    for folder in ("whole", "active", "json", "attached"):
        assert blamed(box, folder) == [("late", [1])], folder
    (finding,) = explain(box, "whole")["findings"]
    assert finding["collective"] == {"group": "0", "sequence": 4, "kind": "all_reduce"}
    lines = Path(finding["where"]["file"]).read_text().split("\n")
    assert "dist.barrier(pair)" in lines[finding["where"]["line"] - 1]


@pytest.mark.parametrize("form", FORMS)
def test_a_late_rank_is_named_with_its_last_call_and_no_time(box, form):
    save_all(box.dump_dir, late_job(), form)
    (box.dump_dir / "model.pkl").write_bytes(pickle.dumps(Path("not ours")))
    explanation = explain(box)
    (finding,) = explanation["findings"]
    assert finding["summary"] == (
        "rank 2 never entered all_reduce #4 of group 0; it made its last call in step, train.py:20"
    )
    assert "ranks 0, 1 and 3 wait in all_reduce #4" in finding["evidence"]
    assert "train.py:21" in finding["evidence"] and finding["where"]["line"] == 20
    assert finding["ms"] == 0 and not DURATION.search(json.dumps(explanation))


@pytest.mark.parametrize("only_active", [False, True])
def test_ranks_that_hang_in_different_groups_are_one_finding(box, only_active):
    ranks = warmed_up(6, {"1": [0, 1], "2": [2, 3], "3": [4, 5]})
    ranks[0].call(group="1", done=False)
    ranks[3].call(group="2", done=False)
    for rank in ranks[4:]:
        rank.call(group="3").call(done=False)
    save_all(box.dump_dir, ranks, only_active=only_active)
    assert blamed(box) == [("late", [1, 2])]


@pytest.mark.parametrize("only_active", [False, True])
@pytest.mark.parametrize(("behind", "verdict"), [(1, "all_entered"), (2, "gpu_error")])
def test_calls_that_only_one_rank_has_not_finished(box, only_active, behind, verdict):
    """The others list no call of that group, so only pg_status shows that they are not late."""
    ranks = warmed_up(3, {"7": [0, 1, 2], "10": [0, 1, 2]})
    for rank in ranks:
        for _ in range(behind):
            rank.call(group="10", done=rank.rank != 1)
    save_all(box.dump_dir, ranks, only_active=only_active)
    assert blamed(box) == [(verdict, [1] * (verdict == "gpu_error"))]


def test_a_dump_that_is_only_older_is_no_stopped_gpu(box):
    ranks = warmed_up(2)
    ranks[0].call(done=False).call(done=False)
    for _ in range(9):
        ranks[1].call()
    save_all(box.dump_dir, ranks)
    assert blamed(box) == []


def test_calls_that_have_aged_out_are_not_taken_for_finished(box):
    ranks = warmed_up(2)
    for rank in ranks:
        for _ in range(6 + 3 * rank.rank):
            rank.call(done=False)
        del rank.entries[:-5]
    save_all(box.dump_dir, ranks)
    assert "gpu_error" not in dict(blamed(box))


def test_a_pipeline_goes_by_the_groups_own_ranks(box):
    ranks = warmed_up(6, {"1": [1, 3, 5]})
    ranks[5].call("recv 2<-1", "1", done=False)
    ranks[3].call("send 1->2", "1").call("recv 1<-0", "1", done=False)
    save_all(box.dump_dir, ranks, only_active=True)
    assert blamed(box) == [("late", [1])]
    assert explain(box)["summary"] == "rank 1 never entered send to rank 3 in group 1"


@pytest.mark.parametrize("only_active", [False, True])
def test_the_calls_of_a_finished_batch_are_no_waits(box, only_active):
    ranks = warmed_up(2)
    for rank in ranks:
        own, peer = rank.rank, 1 - rank.rank
        rank.call(f"send {own}->{peer}", done=False)
        rank.call(f"recv {own}<-{peer}", done=False, batched=True).call("coalesced", batched=True)
    ranks[0].call("recv 0<-1", done=False).call("coalesced", done=False, batched=True)
    save_all(box.dump_dir, ranks, only_active=only_active)
    assert blamed(box) == [("late", [1])]


def test_a_mismatch_a_missing_file_and_a_healthy_job(box):
    ranks = warmed_up(3)
    save_all(box.dump_dir, ranks)
    assert explain(box)["verdict"] == "healthy"
    for rank in ranks:
        rank.call(done=False, size=8 + (rank.rank == 1))
    paths = save_all(box.dump_dir, ranks)
    assert blamed(box) == [("mismatch", [1])]
    assert "rank 1 called all_reduce of 72 bytes of float32" in explain(box)["summary"]
    paths[1].unlink()
    assert blamed(box) == [("no_dump", [1])]


def test_older_gloo_retires_failed_calls_without_a_state(box):
    ranks = late_job(backend="gloo")
    for entry in (entry for rank in ranks for entry in rank.entries):
        entry |= {"state": "scheduled", "retired": True, "time_discovered_completed_ns": None}
    save_all(box.dump_dir, ranks)
    assert blamed(box) == [("late", [2])] and explain(box)["findings"][0]["ms"] == 0


def test_a_stray_pickle_does_not_hide_a_folders_logs(box):
    line = {"contprof_digest": 1, "incident": "a1", "rank": 0, "world_size": 2, "life": "alive"}
    line |= {"trigger": "call", "host": "h", "pid": 1, "end_ns": 1}
    line |= {"clock_offset_ns": 0, "clock_error_ns": -1}
    box.dump_dir.mkdir()
    (box.dump_dir / "job.log").write_text(f"contprof: {json.dumps(line)}\n")
    (box.dump_dir / "checkpoint-500").write_bytes(pickle.dumps({"step": 500}))
    assert "the log lines of incident a1" in box.fr_dump(box.dump_dir, "--explain").stdout


def test_of_several_runs_the_newest_and_of_several_backends_the_one_that_waits(box):
    old, idle = late_job(1), warmed_up(4, backend="gloo")
    for entry in (entry for rank in old for entry in rank.entries):
        entry["time_created_ns"] = entry["time_discovered_completed_ns"] = 10**18
    for rank in idle:
        rank.call().call().call()
    save_all(box.dump_dir / "a", late_job(3), name="nccl_{}")
    save_all(box.dump_dir / "a", idle, name="gloo_{}")
    save_all(box.dump_dir / "b", old, name="nccl_{}")
    assert blamed(box) == [("late", [3])] and "left out: 8 files" in explain(box)["notes"][-1]


def test_hosts_folders_are_put_together_and_our_own_dumps_come_first(box):
    ranks = late_job()
    files = save_all(box.dump_dir / "node0", ranks[:2], name="a7_rank_{}_try9.pkl")
    files += save_all(box.dump_dir / "node1", ranks[2:], name="b8_rank_{}_try9.pkl")
    assert blamed(box) == [("late", [2])]
    ours = Job(4, with_fault(1, hang)).dump_all(box.dump_dir)
    assert blamed(box) == blamed(box, *files, *ours) == [("late", [1])]


@pytest.mark.parametrize("arguments", [[], ["--json"], ["-o", "out.json"], ["-o", "out.html"]])
@pytest.mark.parametrize("form", ["pickle", "json"])
def test_other_commands_say_that_only_explain_reads_them(box, arguments, form):
    for given in (box.dump_dir, save_all(box.dump_dir, late_job(), form)[0]):
        assert "only --explain reads" in box.fr_dump(given, *arguments, status=1).stderr


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def nested(levels, width):
    value = []
    for _ in range(levels):
        value = [value] * width
    return {"pg_config": {}, "entries": value}


def holding_itself():
    dump = {"pg_config": {}}
    dump["entries"] = [dump]
    return dump


GOOD = late_job()[0].dump()
REFUSALS = {
    "names the global posix.mkdir": pickle.dumps(GOOD | {"x": MakesAFolder()}, 2),
    "the global posix.mkdir, and a pickle is read only as data": pickle.dumps(MakesAFolder(), 5),
    "nests more than 64 deep": pickle.dumps(nested(70, 1)),
    "more than 64 deep": b'{"pg_status": ' + b"[" * 100_000,
    "holds itself": pickle.dumps(holding_itself()),
    "references repeat": pickle.dumps(nested(40, 2)),
    "of memory": b"\x80\x02]r\xff\xff\xff\xff.",
    "pickle is cut short": pickle.dumps(GOOD)[:-9],
    "is cut short;": b"\x80\x04\x8d" + b"\xff" * 8,
    "malformed, or holds more than plain data, at byte 2": b"\x80\x02a.",
    "JSON is cut short": json.dumps(GOOD).encode()[:-9],
    "gzip data is cut short": gzip.compress(pickle.dumps(GOOD))[:-9],
    "has no pg_config": pickle.dumps({"weights": [1.5]}),
    "torch 2.4 or later": pickle.dumps({"entries": [{"profiling_name": "nccl:x", "seq_id": 1}]}),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_bad_file_is_refused_with_its_cause_and_spoils_no_other(box, words):
    path = save_all(box.dump_dir, late_job())[0]
    path.write_bytes(REFUSALS[words])
    error = box.fr_dump(path, "--explain", status=1).stderr
    assert words in error and str(path) in error and "; " in error
    result = box.fr_dump(box.dump_dir, "--explain")
    assert words in result.stderr and "rank 2 never entered" in result.stdout
    assert not (box.folder / "made").exists()


@pytest.mark.parametrize(
    ("name", "words"), [("trace.pkl", "has no rank"), ("trace_9", "rank 9, which is not in its")]
)
def test_the_name_must_give_the_rank(box, name, words):
    (path,) = save_all(box.dump_dir, late_job()[:1], name=name)
    assert words in box.fr_dump(path, "--explain", status=1).stderr


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_all_of_pythons_plain_data_is_read_past(box, protocol):
    extra = [2**70, -(2**40), -1, 300, 1.5, "é" * 300, (), (1,), (1, 2, 3), (1, 2, 3, 4), None]
    extra += [[str(n) for n in range(300)]] * 2 + [b"x", b"y" * 300] * (protocol > 2)
    extra += [{1}, frozenset([2])] * (protocol > 3)
    ranks = late_job()
    for path, rank in zip(save_all(box.dump_dir, ranks), ranks, strict=True):
        path.write_bytes(pickle.dumps({"extra": extra} | rank.dump(), protocol))
    assert explain(box)["findings"][0]["where"]["line"] == 20


@pytest.mark.parametrize("seed", range(8))
def test_damaged_files_give_an_answer_or_an_error(box, seed):
    rng = random.Random(seed)
    ranks = late_job(size=40, groups={"1": list(range(0, 40, 2))})
    for path in save_all(box.dump_dir, ranks, list(FORMS)[seed % len(FORMS)])[1:]:
        data = bytearray(path.read_bytes())
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), *b"0123456789"])
        path.write_bytes(data)
    result = box.fr_dump(box.dump_dir, "--explain", "--json")
    assert json.loads(result.stdout)["used"][0]["rank"] == 0
    assert all("; " in line for line in result.stderr.splitlines())
