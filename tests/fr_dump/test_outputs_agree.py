"""Every command gives the same answer to the same question about one recording."""

import json
import os
import threading

import pytest

from support.chrome_trace import parse_trace
from support.made_up_recording import MS, STREAM, T0, US, event, save, selected


def requests(key):
    """Twenty requests of 10 ms, but for the last, which takes 200."""
    ends = [(n, 20 * n * MS + (200 if n == 19 else 10) * MS) for n in range(20)]
    return [event("span", "request", 20 * n * MS, end, **{key: f"r{n}"}) for n, end in ends]


@pytest.mark.parametrize("key", ["id", "request_id", "response_id", "engine_id"])
def test_each_kind_of_id_finds_its_request_everywhere(box, key):
    dump = save(box.dump_dir, requests(key))
    answer = json.loads(box.fr_dump(dump, "--explain", "--json", "--request", "r7").stdout)
    assert answer["subject"]["start_ns"] == T0 + 140 * MS
    assert [e.args for e in selected(box, dump, "--request", "r7")] == [{key: "r7"}]
    query = "select start_ns from spans where request_id = 'r7'"
    rows = json.loads(box.fr_dump(dump, "--sql", query, "--json").stdout)
    assert rows == [{"start_ns": T0 + 140 * MS}]


@pytest.mark.parametrize("loss", ["detail_overwritten", "overwritten_during_dump"])
def test_ops_are_counted_only_where_the_short_ones_are_held(box, loss):
    ops = [event("op", "aten::mm", (100 * n + 50) * MS, (100 * n + 100) * MS) for n in range(100)]
    held_s = {"overview": 10_000 * MS / 1e9, "detail": 990 * MS / 1e9}
    dump = save(box.dump_dir, ops, coverage={"held_s": held_s, "lost": {loss: 5}})

    assert [op["count"] for op in box.summary(dump)["operators"]["by_name"]["rows"]] == [10]
    assert "short ones are held for only 1.01 s" in box.fr_dump(dump, "--full").stdout
    diff = json.loads(box.fr_dump("--diff", dump, dump, "--json").stdout)
    assert [op["a"]["count"] for op in diff["ops"]] == [10]
    assert diff["a"]["notes"] == ["counts only the 1.01 s for which the short ops are held too"]
    names = [e["name"] for e in parse_trace(box.chrome_file(dump).read_bytes())["traceEvents"]]
    assert "short ops before here were overwritten" in names


def test_a_kernel_counts_for_its_op_even_if_its_clock_puts_it_before_the_launch(box):
    events = [
        event("op", "aten::mm", 100 * US, 200 * US),
        event("cuda_call", "cudaLaunchKernel", 120 * US, 130 * US, number=5),
        event("kernel", "gemm", 90 * US, 190 * US, STREAM, number=5, device=0),
    ]
    (op,) = box.summary(save(box.dump_dir, events))["operators"]["by_name"]["rows"]
    assert op["gpu_ms"] == pytest.approx(100 * US / 1e6)


def test_a_trace_is_explained_alike_from_a_file_and_from_a_pipe(box):
    trace = box.chrome_file(save(box.dump_dir, requests("id")))
    pipe = box.folder / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[trace.read_bytes()], daemon=True).start()
    answers = [box.fr_dump(path, "--explain", "--json").stdout for path in (pipe, trace)]
    assert json.loads(answers[0])["verdict"] == "slow"
    assert answers[0] == answers[1]
