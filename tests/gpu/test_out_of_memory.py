"""CUDA's out-of-memory error. No GPU is here, so a stand-in calls the observer as torch does."""

import json
import pickle

import pytest

from support.dump_file import read_attachment

MIB, GIB = 1 << 20, 1 << 30


def block(size, function=None):
    frames = [
        {"filename": "??", "name": "c10::cuda::malloc", "line": 0},
        {"filename": "/env/site-packages/torch/nn/modules/linear.py", "name": "forward", "line": 9},
        {"filename": "/app/train.py", "name": function, "line": 88},
    ]
    state = "active_allocated" if function else "inactive"
    return {"size": size, "state": state, "frames": frames if function else []}


def segment(*blocks, device=0, pool=(0, 0)):
    size = sum(one["size"] for one in blocks)
    fields = {"device": device, "total_size": size, "segment_type": "large"}
    return fields | {"segment_pool_id": pool, "blocks": list(blocks)}


FULL = [segment(block(14 * GIB, "validate"), block(GIB, "build"), block(30 * MIB))]
GAPS = [segment(block(500 * MIB, "build"), block(500 * MIB)) for _ in range(15)]
SMALL = [segment(block(3 * GIB, "build")), segment(block(9 * GIB, "other"), device=1)]
POOLS = [segment(block(9 * GIB, "build")), segment(block(6 * GIB), pool=(1, 0))]

PROGRAM = """
    import pickle, types
    from pathlib import Path
    contprof.start()
    observers = []
    memory = types.SimpleNamespace(_snapshot=lambda: pickle.loads(Path("given").read_bytes()))
    cuda = types.SimpleNamespace(memory=memory)
    extension = types.SimpleNamespace(_cuda_attach_out_of_memory_observer=observers.append)
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda, _C=extension)
    contprof._gpu_memory.watch()
    def attend():
        observers[0](0, int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
        raise RuntimeError("CUDA out of memory. Tried to allocate")
    for _ in range(3):
        try:
            attend()
        except RuntimeError:
            pass
    wait_for_dumps(1)
    if sys.argv[4:]:
        attend()
"""


def fail(box, segments, size, total=16 * GIB, free=100 * MIB, *more, **snapshot):
    (box.folder / "given").write_bytes(pickle.dumps({"segments": segments} | snapshot))
    box.run(PROGRAM, str(size), str(total), str(free), *more, status=1 if more else 0)
    return first_finding(box, box.dump_dir)


def first_finding(box, path):
    return json.loads(box.fr_dump(path, "--explain", "--json").stdout)["findings"][0]


@pytest.mark.parametrize(
    ("error", "says", "function"),
    [
        ((FULL, GIB), "is full", "validate"),
        ((FULL, 120 * MIB), "is full", "validate"),
        ((GAPS, GIB), "fragmented: 7.3 GiB is free, in pieces of at most 500 MiB", "attend"),
        ((SMALL, GIB), "12.9 GiB of its 16 GiB is taken outside", "attend"),
        ((SMALL, 40 * GIB), "that one request is more than the 16 GiB", "attend"),
        ((SMALL, 2 * GIB, 4 * GIB, 12 * GIB), "set_per_process_memory_fraction", "build"),
        ((POOLS, GIB), "private pools", "attend"),
    ],
)
def test_errors_that_are_caught_leave_one_dump_with_the_reason(box, error, says, function):
    finding = fail(box, *error)
    assert says in finding["summary"] and "in attend" in finding["summary"]
    assert (finding["cause"], finding["where"]["function"]) == ("memory", function)
    assert box.read().trigger["kind"] == "memory"
    assert box.read().select("mark", "GPU out of memory")[0].args["size"] == error[1]


def test_the_error_that_is_not_caught_has_a_snapshot_too(box):
    finding = fail(box, FULL, GIB, 16 * GIB, 0, "uncaught")
    assert (finding["verdict"], finding["cause"]) == ("crash", "memory")
    assert "14 GiB is held, allocated in validate (train.py:88)" in finding["summary"]
    assert len(box.read(box.dumps()[-1]).select("mark", "GPU out of memory")) == 4


def test_a_snapshot_that_is_too_large_loses_its_traces_and_says_so(box):
    trace = [{"action": "alloc", "frames": [{"name": "f"}] * 30}] * 5000
    finding = fail(box, FULL, GIB, device_traces=[trace])
    assert "validate" in finding["summary"] and "lacks its traces" in finding["evidence"]
    assert json.loads(read_attachment(box.only_dump(), "cuda_memory"))["device_traces"] == []


def test_a_snapshot_is_explained_by_itself(box):
    error = {"action": "oom", "size": GIB, "device_free": MIB, "frames": []}
    old = {"size": GIB, "state": "active_allocated", "history": [block(GIB, "load")]}
    for name, content, says in [
        ("traced.pickle", {"segments": GAPS, "device_traces": [[error]]}, "for 1 GiB, and torch's"),
        ("gaps.pickle", {"segments": GAPS}, "fragmented"),
        ("rank_0", [segment(old)], "is full"),
        ("rank_1", [segment(old)], "allocated in load"),
    ]:
        (box.folder / name).write_bytes(pickle.dumps(content))
        assert says in first_finding(box, box.folder / name)["summary"]
    (box.folder / "empty.pickle").write_bytes(pickle.dumps({"segments": []}))
    assert "no segments; take it" in box.fr_dump("empty.pickle", "--explain", status=1).stderr
    assert "--explain" in box.fr_dump("gaps.pickle", status=1).stderr
