"""Several dumps as one timeline, and an incident's files as one summary."""

import json
import os
import resource
import subprocess

import lz4.frame
import msgpack
import pytest

from support.chrome_trace import assert_strictly_nested, parse_trace, slices
from support.dump_file import TRAILER_START, read_dump, read_values, without_attachments
from support.perfetto_import import Perfetto
from support.sandbox import FR_DUMP


@pytest.fixture(scope="module")
def originals(module_box):
    for name in ["front", "worker"]:
        module_box.run(f"""
            contprof.start()
            with contprof.span("{name}"):
                time.sleep(0.03)
            contprof.dump()
        """)
    return module_box.dumps()


def gpu_block(base):
    """A launch with correlation id 7, and its kernel on stream 7 of device 0."""
    columns = {"kind": [0, 1], "tid": [5, 7], "end": [0, 100], "duration": [20, 20]}
    columns |= {"number": [14, 0], "args": [0, 1]}
    return {
        "type": "events",
        "lane": "detail",
        "count": 2,
        "base": base,
        "kinds": [["cuda_call", "cudaLaunchKernel"], ["kernel", "gemm"]],
        "args": [{"device": 0}],
        "columns": {name: [bytes(values)] for name, values in columns.items()},
    }


def copy(source, folder, number, kind="call", incident="", gpu=False, **fields):
    header, *blocks, footer = without_attachments(read_values(source))
    header |= fields
    header["trigger"] |= {"kind": kind, "incident": incident}
    if gpu:
        end = header["end_ns"]
        blocks.append(gpu_block(end // 16 - 100))
        footer["index"].append(
            {"lane": "detail", "count": 2, "begin_ns": end - 2000, "end_ns": end}
        )
    data = lz4.frame.compress(msgpack.packb(header))
    for block, entry in zip(blocks, footer["index"], strict=True):
        entry["offset"] = len(data)
        data += lz4.frame.compress(msgpack.packb(block))
    trailer = TRAILER_START + len(data).to_bytes(8, "little")
    folder.mkdir(exist_ok=True)
    path = folder / f"contprof-h-{number}-20260101T000000.000Z-{kind}.frd"
    path.write_bytes(data + lz4.frame.compress(msgpack.packb(footer)) + trailer)
    os.utime(path, (number, number))
    return path


def merged(box, *inputs):
    path = box.folder / "merged.json"
    box.fr_dump(*inputs, "-o", path)
    return path, parse_trace(path.read_bytes())


def test_each_dump_is_a_process_at_its_own_time(box, originals):
    _, trace = merged(box, *reversed(originals), originals[0])
    assert_strictly_nested(trace)
    spans = slices(trace, "user_annotation")
    found = {s.name: (s.track[0], trace["baseTimeNanoseconds"] + s.start_ns) for s in spans}
    dumps = [read_dump(path) for path in originals]
    assert len(spans) == 2
    assert found == {e.name: (d.header["pid"], e.start_ns) for d in dumps for e in d.select("span")}


def test_pids_devices_and_arrows_that_collide_stay_apart(box, originals):
    hosts = ["a", "b", "a"]  # the last is the first process again
    paths = [
        copy(originals[n == 1], box.dump_dir, n, gpu=True, host=host, pid=1)
        for n, host in enumerate(hosts)
    ]
    path, trace = merged(box, *paths)
    assert_strictly_nested(trace)
    assert len({process["trace_pid"] for process in trace["contprof"]["processes"]}) == 3
    with Perfetto(path) as perfetto:
        assert perfetto.problems() == []
        owner = """(select upid, process.name as process, slice.id, slice.name from slice join
            thread_track t on track_id = t.id join thread using (utid) join process using (upid))"""
        spans = perfetto.query(f"select * from {owner} where name in ('front', 'worker')")
        arrows = perfetto.query(f"""select a.process as cpu, b.process as gpu, b.upid from flow
            join {owner} a on slice_out = a.id join {owner} b on slice_in = b.id""")
    assert len({span["upid"] for span in spans}) == len({a["upid"] for a in arrows}) == 3
    assert [arrow["gpu"] for arrow in arrows] == [f"GPU 0 of {arrow['cpu']}" for arrow in arrows]


def test_a_folder_stands_for_its_newest_incident(box, originals):
    copy(originals[0], box.dump_dir, 1, "call", "older")
    peer = copy(originals[1], box.dump_dir, 2, "peer", "abc")
    first = copy(originals[0], box.dump_dir, 3, "latency", "abc")
    late = copy(originals[1], box.dump_dir, 4, "peer", "abc", pid=4)
    summary = json.loads(box.fr_dump("--json").stdout)
    processes = summary.pop("processes")
    assert [process["file"] for process in processes] == [str(first), str(peer), str(late)]
    assert summary == processes[0]
    text = box.fr_dump(box.dump_dir, "--full").stdout
    assert "\n\nIncident abc, in 3 dumps\n  latency" in text
    assert text.index(str(first)) < text.index(str(peer)) and text.count("Timeline:") == 1

    alone = box.summary(first)
    assert alone.pop("rest_of_incident") == [str(peer), str(late)] and alone == summary
    assert "This incident has 2 more files" in box.fr_dump(first).stdout

    for number in [5, 6]:
        newest = copy(originals[0], box.dump_dir, number)
    summary = json.loads(box.fr_dump("--json").stdout)
    assert summary["file"] == str(newest) and not {"processes", "rest_of_incident"} & set(summary)


def test_there_can_be_more_dumps_than_descriptors(box, originals):
    for number in range(100):
        copy(originals[1], box.dump_dir, number, "peer", "wide", host=f"node{number}")
    output = subprocess.check_output(
        [FR_DUMP, box.dump_dir, "--to", "chrome"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16)),
    )
    assert len({span.track[0] for span in slices(parse_trace(output), "user_annotation")}) == 100


def test_no_input_is_replaced_and_a_bad_one_is_named(box, originals):
    result = box.fr_dump(*originals, "--to", "chrome", "-o", originals[1], status=2)
    assert "would replace the input" in result.stderr
    result = box.fr_dump(originals[0], "missing.frd", status=1)
    assert "missing.frd" in result.stderr and result.stdout == ""
