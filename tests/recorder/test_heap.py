"""The heap's sampler beside the program, its allocators and other tools."""

import json
import textwrap

import pytest

from support.dump_file import read_attachment
from support.profiles import pprof

MIB = 1 << 20
ON = {"CONTPROF_HEAP_SAMPLING": "on"}
HELPERS = """
    import ctypes, json
    from support.dump_file import read_attachment
    kept = []
    def hold_large():
        kept.append(bytes(20 << 20))
    def hold_small():
        kept.append([n + 0.5 for n in range(1 << 20)])
    def heap():
        return json.loads(read_attachment(contprof.dump(), "memory")).get("heap", {})
    def held_by(function):
        sites = heap().get("sites", [])
        return sum(site["bytes"] for site in sites if function in str(site["stack"]))
    def is_hooked():
        words = (ctypes.c_void_p * 5)()
        ctypes.pythonapi.PyMem_GetAllocator(2, words)
        lines = [line.split() for line in open("/proc/self/maps") if "contprof/_native" in line]
        return int(lines[0][0].split("-")[0], 16) < words[1] < int(lines[-1][0].split("-")[1], 16)
"""


def run(box, code, env=None):
    return box.run(textwrap.dedent(HELPERS) + textwrap.dedent(code), env=env)


@pytest.mark.parametrize("allocator", ["pymalloc", "malloc"])
def test_what_is_held_is_counted_once_and_what_is_freed_is_gone(box, allocator):
    result = run(
        box,
        """
        contprof.start(); wait_for(heap)
        hold_large(), hold_small()
        report(large=held_by("hold_large"), small=held_by("hold_small"))
        kept.clear()
        report(left=held_by("hold_"))
        """,
        ON | {"PYTHONMALLOC": allocator},
    )
    assert result.values["large"] == pytest.approx(20 * MIB, rel=0.01)
    assert result.values["small"] == pytest.approx(32 * MIB, rel=0.3)
    assert result.values["left"] < MIB


def test_it_begins_with_growth_and_leaves_with_it(box):
    result = run(
        box,
        """
        contprof.start(); time.sleep(1)
        report(at_first=is_hooked())
        while not is_hooked():
            kept.append(b"x" * (1 << 20)), time.sleep(0.04)
        if (child := os.fork()) == 0:
            contprof.step(), wait_for(lambda: not is_hooked()), os._exit(0)
        wait_for(lambda: not is_hooked())
        report(child=os.waitpid(child, 0)[1], grown=len(kept), kept=bool(heap()))
        """,
    )
    assert 16 <= result.values["grown"] < 400
    assert [result.values[name] for name in ("at_first", "child", "kept")] == [False, 0, True]


def test_tensors_are_counted_once_also_with_memory_by_op(box):
    result = run(
        box,
        """
        import torch
        def hold_tensor():
            kept.append(torch.ones(5 << 20))
        contprof.start(memory_by_op=True); wait_for(heap)
        hold_tensor(), report(held=held_by("hold_tensor"))
        kept.clear(), report(left=held_by("hold_tensor"))
        """,
        ON,
    )
    assert result.values["held"] == pytest.approx(20 * MIB, rel=0.05)
    assert result.values["left"] < MIB
    (ones, *_) = box.read(box.dumps()[-1]).select("op", "aten::empty")[::-1]
    assert ones.args["allocated_bytes"] == 20 * MIB


def test_hooks_come_and_go_among_forks_threads_and_libraries(box):
    box.library("libone.so", "#include <stdlib.h>\nvoid* get(void) { return malloc(70000); }")
    result = run(
        box,
        """
        import _ctypes, numpy, subprocess
        numpy.seterr(all="raise")
        libc, done = ctypes.CDLL(None), threading.Event()
        def load():
            while not done.is_set():
                library = ctypes.CDLL("./libone.so")
                library.get.restype = ctypes.c_void_p
                libc.free(ctypes.c_void_p(library.get())), _ctypes.dlclose(library._handle)
        def compute():
            while not done.is_set():
                numpy.sort(numpy.ones(100_000, "f4") + numpy.ones(100_000))
        def cycle(work):
            thread = threading.Thread(target=work)
            done.clear(), thread.start()
            for _ in range(12):
                contprof.start(heap_sampling="on"), wait_for(is_hooked)
                if work is compute and os.fork() == 0:
                    ctypes.CDLL("./libone.so"), hold_small(), os._exit(0)
                contprof.stop()
            done.set(), thread.join()
        cycle(load), cycle(compute)
        report(statuses=[os.wait()[1] for _ in range(12)], left=is_hooked())
        """,
    )
    assert result.values == {"statuses": [0] * 12, "left": False}
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("first", ["contprof", "tracemalloc"])
def test_tracemalloc_works_beside_it(box, first):
    result = run(
        box,
        """
        import tracemalloc
        starts = [lambda: (contprof.start(), wait_for(heap)), tracemalloc.start]
        for start in starts if os.environ["FIRST"] == "contprof" else starts[::-1]:
            start()
        hold_large()
        report(theirs=tracemalloc.get_traced_memory()[0], ours=held_by("hold_large"))
        report(lacks=heap()["lacks"])
        tracemalloc.stop(), wait_for(is_hooked), hold_small()
        report(small=held_by("hold_small"))
        tracemalloc.start(), contprof.stop(), hold_large()
        report(later=tracemalloc.get_traced_memory()[0])
        tracemalloc.stop(), hold_small()
        """,
        ON | {"FIRST": first},
    )
    for name in ("theirs", "ours", "later"):
        assert result.values[name] == pytest.approx(20 * MIB, rel=0.1)
    assert result.values["small"] > 20 * MIB
    assert ("small Python objects" in result.values["lacks"]) == (first == "tracemalloc")


@pytest.mark.parametrize("first", ["contprof", "memray"])
def test_memray_works_beside_it_and_what_it_hid_is_not_taken_for_live(box, first):
    result = run(
        box,
        """
        if os.environ["FIRST"] == "contprof":
            contprof.trigger_on(memory=100)
        import memray
        contprof.start(); wait_for(heap); hold_large()
        with memray.Tracker("theirs.bin", trace_python_allocators=True):
            kept.clear(), hold_large()
            report(lacks=[heap() for _ in range(5)][-1]["lacks"])
        leaks = memray.FileReader("theirs.bin").get_leaked_allocation_records()
        report(theirs=sum(one.size for one in leaks if "hold_large" in str(one.stack_trace())))
        kept.clear(), report(stale=held_by("hold_large"))
        hold_large(), report(ours=held_by("hold_large"))
        """,
        ON | {"FIRST": first},
    )
    assert len(result.warnings) == (first == "contprof") and "Memray W" not in result.stderr
    assert result.values["theirs"] >= 20 * MIB and "another tool" in result.values["lacks"]
    assert result.values["stale"] == 0
    assert result.values["ours"] == pytest.approx(20 * MIB, rel=0.01)


def test_libraries_can_be_loaded_while_memray_tracks(box):
    result = run(
        box,
        """
        import _bz2, ctypes, memray, shutil
        contprof.start(); wait_for(heap)
        with memray.Tracker("theirs.bin"):
            for number in range(300):
                ctypes.CDLL(shutil.copy(_bz2.__file__, f"./{number}.so")), time.sleep(0.002)
        report(loaded="/299.so" in open("/proc/self/maps").read())
        """,
        ON,
    )
    assert result.values["loaded"]


def test_pprof_has_the_live_heap(box):
    run(box, "contprof.start(); wait_for(heap); hold_large(); heap()", ON)
    dump = box.dumps()[-1]
    assert json.loads(read_attachment(dump, "memory"))["history"]["limit"][-1] > 0
    box.fr_dump(dump, "-o", box.folder / "heap.pb.gz")
    top = pprof("-top", "-sample_index=inuse_space", box.folder / "heap.pb.gz")
    assert any(line.split()[0] == "20MB" for line in top.splitlines() if "hold_large" in line), top
