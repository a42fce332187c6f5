"""What --explain says of memory, in real processes. They mostly sleep, so all run at once."""

import contextlib
import json
import sys
import textwrap

import pytest

from support.browser import chromium, opened
from support.namespaces import contained
from support.sandbox import Sandbox

MIB = 1 << 20
PRELUDE = """
    import ctypes, resource, subprocess
    from pathlib import Path
    MIB = 1 << 20
    kept = []
    def field(name, pid="self"):
        status = open(f"/proc/{pid}/status").read()
        return int(status.partition(name + ":")[2].split()[0]) << 10
    def allow(mib, kind=resource.RLIMIT_DATA, used="VmData"):
        resource.setrlimit(kind, (field(used) + mib * MIB, resource.RLIM_INFINITY))
    def scratch():
        return len(b"y" * (8 * MIB))
    def remember():
        kept.append(b"x" * MIB)
    def steps(count, work=lambda: None):
        for _ in range(count):
            work(), scratch(), time.sleep(0.04), contprof.step()
"""
# The supervisor is the kernel of a cgroup tree that the test makes, with a limit of 400 MiB.
CGROUP = """
    group = Path("/sys/fs/cgroup")
    def put(name, text):
        (group / "new").write_text(str(text)), (group / "new").rename(group / name)
    Path("mountinfo").write_text("1 0 0:1 / /sys/fs/cgroup rw - cgroup2 none rw\\n")
    Path("cgroup").write_text("0::/\\n")
    def join_cgroup():
        for name in (b"mountinfo", b"cgroup"):
            place = b"/proc/%d/%s" % (os.getpid(), name)
            assert ctypes.CDLL(None).mount(name, place, None, 4096, None) == 0  # a bind mount
    def supervise(work, kills=1, others=(), victim=False):
        put("memory.max", 400 * MIB), put("memory.current", 0)
        put("memory.stat", f"inactive_file {50 * MIB}"), put("memory.events", "oom 4\\noom_kill 4")
        if (pid := os.fork()) == 0:
            join_cgroup(), os.register_at_fork(after_in_child=join_cgroup)
            contprof.start()
            work()
            os._exit(0)
        if victim:
            wait_for(Path("victim").exists), time.sleep(6)
            os.kill(int(Path("victim").read_text()), 19), put("memory.events", "oom 5\\noom_kill 5")
            os.kill(int(Path("victim").read_text()), 9)
            return os.wait()
        pids = [pid, *others]
        put("cgroup.procs", "\\n".join(map(str, pids)))
        while (used := sum(field("RssAnon", pid) for pid in pids)) < 395 * MIB:
            put("memory.current", used + 50 * MIB), time.sleep(0.02)
        put("memory.current", used + 50 * MIB), time.sleep(1.5 if others else 0)
        put("memory.events", f"oom 4\\noom_kill {4 + kills}")
        os.kill(pid, 9), os.wait()
        subprocess.run(["fr-dump", "--pid", str(pid)], check=True)
"""
NATIVE = """
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    void* volatile last;
    void by_malloc(void) { for (int i = 0; i < 256; ++i) last = memset(malloc(4096), 1, 4096); }
    void by_mmap(void) { memset(mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANON, -1, 0), 1, 1 << 20); }
"""
SCENES = {
    "leak": "contprof.start(); steps(200, remember); contprof.dump()",
    "objects": """
        def index():
            kept.append({str(n): (n + 0.5,) for n in range(5000)})
        contprof.start(); before = field("RssAnon"); steps(200, index)
        report(grown=field("RssAnon") - before); contprof.dump()
    """,
    "arrays": """
        import numpy
        def embed():
            kept.append(numpy.ones(MIB // 8)[:4])
        contprof.start(); steps(200, embed); contprof.dump()
    """,
    "malloc": """
        def decode():
            native.by_malloc()
        native = ctypes.CDLL("./libcodec.so")
        contprof.start(); steps(200, decode); contprof.dump()
    """,
    "mmap": "contprof.start(); steps(200, ctypes.CDLL('./libcodec.so').by_mmap); contprof.dump()",
    "holes": """
        def sift():  # each size needs pools of its own, and every pool has a survivor
            rows = [bytes(64 + len(kept) // 8 * 16) for _ in range(4000)]
            kept.append(rows)
            if len(kept) % 8 == 0:
                kept[-8:] = [part[::25] for part in kept[-8:]]
        contprof.start(); steps(200, sift); contprof.dump()
    """,
    "cache": """
        allow(400); contprof.trigger_on(memory=90)
        steps(130, remember); steps(100); contprof.dump()
    """,
    "rule": """
        contprof.trigger_on(memory=90); time.sleep(0.5); allow(220)
        while not contprof.stats()["dumps"]["written"]:
            steps(5, remember)
    """,
    "refused": """
        import numpy
        def pair_up(rows):
            return rows[:, None] - rows[None, :]
        contprof.start(); steps(20); allow(500, resource.RLIMIT_AS, "VmSize")
        pair_up(numpy.ones(1 << 15))
    """,
    "exhausted": """
        def link():
            global kept
            for _ in range(20_000):
                kept = (kept,)
        contprof.start(); time.sleep(0.5); allow(150); steps(10_000, link)
    """,
    "worker": """
        import concurrent.futures, multiprocessing
        def work():
            steps(150, remember), os.kill(os.getpid(), 9)
        contprof.start()
        context = multiprocessing.get_context("fork")
        concurrent.futures.ProcessPoolExecutor(1, context).submit(work).result()
    """,
    "copies": """
        import multiprocessing
        table = [bytearray(3000) for _ in range(150_000)]
        def read_all(_):
            for at in range(0, len(table), 1000):
                sum(len(row) for row in table[at : at + 1000]), time.sleep(0.02)
                for row in table[at : at + 1000]:
                    row[0] = row[-1] = 1
            time.sleep(6)
        contprof.start()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(read_all, [0]), contprof.dump()
            wait_for(lambda: len([*Path("dumps").glob("*.frd")]) == 2)
    """,
    "filled": """
        def decode(buffer):
            for at in range(0, len(buffer), 4096):
                buffer[at] = sum(range(2500)) % 256
        contprof.start(); steps(40)
        import mmap
        decode(kept := mmap.mmap(-1, 600 * MIB, mmap.MAP_PRIVATE)), contprof.dump()
    """,
    "forks": """
        table = [bytearray(3000) for _ in range(150_000)]
        contprof.start()
        if os.fork() == 0:
            for at, row in enumerate(table):
                row[0] = row[-1] = 1
                at % 750 or time.sleep(0.05)
            os.kill(os.getppid(), 12), time.sleep(1), os._exit(0)
        wait_for_dumps(1)
    """,
    "pool": """
        import multiprocessing
        def work():
            Path("victim").write_text(str(os.getpid())), steps(10_000, remember)
        def serve():
            pool = multiprocessing.get_context("fork").Pool(1)
            pool.apply_async(work), wait_for_dumps(2)
        supervise(serve, victim=True)
    """,
    "oom": "supervise(lambda: steps(10_000, lambda: (remember(), remember())))",
    "spike": """
        def collate():
            kept.extend(b"x" * MIB for _ in range(420) if not time.sleep(0))
        supervise(lambda: (steps(100), collate(), time.sleep(60)), kills=0)
    """,
    "neighbour": """
        hog = "import time; kept = [(b'x' * (2 << 20), time.sleep(0.04)) for _ in range(200)]"
        other = subprocess.Popen([sys.executable, "-c", hog + "; time.sleep(60)"])
        report(other=other.pid), supervise(lambda: steps(10_000), others=[other.pid])
    """,
}
IN_CGROUP = ("oom", "spike", "neighbour", "pool")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        scenes = {}
        for name, code in SCENES.items():
            box = stack.enter_context(Sandbox(tmp_path_factory.mktemp(name)))
            parts = (PRELUDE, CGROUP if name in IN_CGROUP else "", code)
            command = [sys.executable, box.script("\n".join(map(textwrap.dedent, parts)))]
            if "libcodec" in code:
                box.library("libcodec.so", NATIVE)
            with contextlib.suppress(pytest.skip.Exception):
                if name in IN_CGROUP:
                    command = contained(*command, setup="mount -t tmpfs none /sys/fs/cgroup")
                scenes[name] = box, box.launch(*command, env={"OPENBLAS_NUM_THREADS": 1})
        yield scenes


@pytest.fixture
def explained(running):
    def explain(name, status=0):
        if name not in running:
            pytest.skip("this machine does not let tests make namespaces")
        box, process = running[name]
        result = process.wait(status)
        if not box.dumps():
            box.fr_dump("--pid", str(process.pid))
        answer = json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)
        first = (answer["findings"] or [{}])[0]
        return answer | first | result.values | {"box": box, "all": json.dumps(answer)}

    return explain


@pytest.mark.parametrize(
    ("scene", "function", "what"),
    [
        ("leak", "remember", "Python objects"),
        ("objects", "index", "Python objects"),
        ("arrays", "embed", "NumPy arrays"),
        ("malloc", "decode", "libcodec.so"),
    ],
)
def test_a_dump_on_request_names_the_line_that_leaks(explained, scene, function, what):
    answer = explained(scene)
    assert (answer["verdict"], answer["cause"]) == ("memory", "memory"), answer["all"]
    assert answer["where"]["function"] == function and what in answer["evidence"]
    assert answer["bytes"] == pytest.approx(answer.get("grown", 200 * MIB), rel=0.25)
    assert "a step for" in answer["summary"] and "scratch" not in answer["summary"]


def test_growth_that_no_sample_has_is_given_no_line(explained):
    answer = explained("mmap")
    assert "native code has mapped it" in answer["summary"] and answer["where"] is None


def test_fragmentation_is_told_from_a_leak(explained):
    answer = explained("holes")
    assert "fragmentation" in answer["summary"] and "in sift" in answer["evidence"], answer["all"]


def test_a_cache_that_levels_off_is_no_finding_and_fires_no_rule(explained):
    answer = explained("cache")
    assert answer["box"].read().trigger["kind"] == "call" and answer["verdict"] != "memory"
    assert "has been level" in answer["all"] and "remember" in answer["all"]
    assert "leak" not in answer["all"]


def test_the_rule_dumps_before_the_limit(explained):
    answer = explained("rule")
    assert answer["box"].read().trigger["kind"] == "memory"
    assert "ulimit -d" in answer["summary"] and answer["where"]["function"] == "remember"


def test_a_request_that_is_refused_has_its_size_and_line(explained):
    answer = explained("refused", status=1)
    assert (answer["cause"], answer["bytes"]) == ("memory", 8 << 30)
    assert answer["where"]["function"] == "pair_up" and "leak" not in answer["all"]


def test_a_process_with_no_memory_left_for_a_dump_is_still_explained(explained):
    answer = explained("exhausted", status=1)
    assert answer["cause"] == "memory" and "allocated in link" in answer["summary"], answer["all"]


def test_a_killed_worker_is_explained_from_its_parents_dump(explained):
    answer = explained("worker", status=1)
    assert answer["cause"] == "killed" and "OOM" not in answer["all"]
    assert "the worker with pid" in answer["summary"] and "in remember" in answer["summary"]


def test_pages_that_a_forked_worker_copies_are_told_from_a_leak(explained):
    answer = explained("copies")
    assert "copied" in answer["summary"] and "leak" not in answer["all"]
    assert answer["bytes"] == pytest.approx(465e6, rel=0.25)


def test_a_buffer_that_is_filled_slowly_is_not_blamed_on_native_code(explained):
    answer = explained("filled")
    assert "in decode" in answer["summary"] and "native" not in answer["summary"], answer["all"]


def test_the_report_begins_with_memory_when_that_is_the_finding(explained, running):
    explained("forks")
    box, _ = running["forks"]
    box.fr_dump(box.dump_dir, "-o", report := box.folder / "report.html")
    with chromium() as browser, opened(browser, report) as page:
        assert page.locator("section[id]").nth(1).get_attribute("id") == "memory"
        assert page.locator("#memory canvas").count() > 0


def test_forks_that_do_not_record_are_measured_by_their_parent(explained):
    answer = explained("forks")
    assert "do not record" in answer["summary"] and "copied" in answer["summary"], answer["all"]


def test_a_pool_that_hides_the_oom_killers_victim_is_dumped(explained):
    answer = explained("pool")
    assert "by the OOM killer" in answer["summary"] and "in remember" in answer["summary"]


def test_the_oom_killer_is_named_when_its_count_has_risen(explained):
    answer = explained("oom")
    assert (answer["verdict"], answer["cause"]) == ("killed", "memory")
    assert "killed by the OOM killer" in answer["summary"]
    assert "of the 400 MiB that its cgroup allows" in answer["summary"]
    assert answer["where"]["function"] == "remember"


def test_a_spike_is_no_leak_and_a_kill_that_was_not_counted_is_not_the_oom_killers(explained):
    answer = explained("spike")
    assert "spiked" in answer["summary"] and "collate" in answer["summary"], answer["all"]
    assert "OOM" not in answer["all"] and "leak" not in answer["all"]


def test_a_neighbour_in_the_cgroup_is_named(explained):
    answer = explained("neighbour")
    assert "Neighbours in the same cgroup" in answer["summary"], answer["all"]
    assert f"(pid {answer['other']})" in answer["summary"]
