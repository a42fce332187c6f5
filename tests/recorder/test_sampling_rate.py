"""The sampler slows down while all is well. The programs take seconds, so all run at once."""

import contextlib
import json
import sys
import textwrap

import pytest

from support.sandbox import Sandbox

PRELUDE = """
    def wait_until_calm(work):
        began = time.monotonic()
        while time.monotonic() < began + 4:
            work()
        report(calm_from_ns=time.time_ns() - 1.5e9)
    def usual():
        time.sleep(0.005)
    def stall(seconds):
        time.sleep(seconds)
    def request(name="", stall_s=0):
        with contprof.span("request", id=name):
            usual()
            stall_s and stall(stall_s)
"""
PROGRAMS = {
    "idle": "contprof.start(); wait_until_calm(lambda: time.sleep(4)); contprof.dump()",
    "fixed": "contprof.start(sample_hz=100); wait_until_calm(request); contprof.dump()",
    "stalls": """
        contprof.start(); wait_until_calm(request)
        for number in range(5):
            request(f"slow{number}", 0.06)
            for _ in range(70):
                request()
        contprof.dump()
    """,
    "lone": """
        contprof.start(); wait_until_calm(request); time.sleep(2)
        request("slow", 0.15), time.sleep(0.5), contprof.dump()
    """,
    "steps": """
        import torch
        def multiply():
            x @ x
        def draw():
            torch.randn(1 << 21)
        torch.set_num_threads(1); x = torch.ones(640, 640); contprof.start()
        def step():
            with contprof.span("work"):
                multiply(), draw()
            with contprof.span("pause"):
                stall(0.02)
            contprof.step()
        for _ in range(3):
            wait_until_calm(step)
        contprof.dump()
    """,
    "worker": """
        import concurrent.futures, glob, multiprocessing
        def serve(stall_s):
            stall(stall_s) if stall_s else usual()
            return os.getpid()
        def ask(name="", stall_s=0):
            with contprof.span("request", id=name):
                return pool.submit(serve, stall_s).result()
        contprof.start()
        pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        wait_until_calm(ask), time.sleep(1.5)
        report(worker=ask("slow", 0.6)), time.sleep(0.05), contprof.dump()
        wait_for(lambda: len(glob.glob("dumps/*.frd")) == 2)
    """,
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        running = {}
        for name, code in PROGRAMS.items():
            box = stack.enter_context(Sandbox(tmp_path_factory.mktemp(name)))
            script = box.script(textwrap.dedent(PRELUDE) + textwrap.dedent(code))
            running[name] = box, box.launch(sys.executable, script)
        results = {name: (box, process.wait().values) for name, (box, process) in running.items()}
        if not results["idle"][0].read().header["sources"]["python"].startswith("on"):
            pytest.skip("the sampler cannot read this interpreter")
        yield results


def stride(sample):
    return sample.args.get("stride", 1)


def explain(box, request):
    result = box.fr_dump(box.dump_dir, "--explain", "--json", "--request", request)
    return json.loads(result.stdout)["findings"]


def test_an_idle_process_is_sampled_slowly_and_keeps_its_weight(finished):
    dump = finished["idle"][0].read()
    slow = [one for one in dump.select("sample") if stride(one) >= 8]
    periods = sum(one.end_ns - one.start_ns for one in slow) / 1e7
    counted, missed = (
        sum(one.number for one in slow),
        dump.footer["coverage"]["lost"]["sample_late"],
    )
    assert periods > 50
    assert 0.8 * periods - missed < counted < 1.1 * periods


def test_a_rate_that_was_set_is_kept(finished):
    box, values = finished["fixed"]
    samples = [one for one in box.read().select("sample") if one.end_ns > values["calm_from_ns"]]
    assert {stride(one) for one in samples} == {1}


def test_a_short_stall_among_shorter_requests_is_traced_to_its_line(finished):
    box, _ = finished["stalls"]
    firsts = [explain(box, f"slow{number}")[0] for number in range(5)]
    # A busy machine can keep the sampler from a CPU for as long as a stall lasts.
    assert sum((first["where"] or {}).get("function") == "stall" for first in firsts) >= 3, firsts


def test_a_slow_request_wakes_the_sampler_of_an_idle_server(finished):
    box, _ = finished["lone"]
    assert "in stall" in json.dumps(explain(box, "slow"))


def test_sparse_samples_give_each_op_and_each_wait_its_own_line(finished):
    box, _ = finished["steps"]
    usual = json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)["usual"]
    for word, function in ("matmul", "multiply"), ("randn", "draw"), ("sleeping", "stall"):
        parts = [one for one in usual if word in one["summary"] and one["where"]]
        right = sum(one["ms"] for one in parts if one["where"]["function"] == function)
        assert right > 0.7 * sum(one["ms"] for one in parts), usual


def test_sparse_samples_stay_under_their_own_span_in_a_profile(finished):
    box, _ = finished["steps"]
    folded = box.fr_dump(box.dump_dir, "--to", "folded", "-o", "-").stdout.splitlines()

    def ns(*words):
        return sum(int(line.split()[-1]) for line in folded if all(w in line for w in words))

    assert ns(";pause;", ";stall ") > 0.75 * ns(";stall ") > 0


def test_a_helper_is_sampled_at_the_full_rate_once_its_parent_waits(finished):
    box, values = finished["worker"]
    (dump,) = [one for one in map(box.read, box.dumps()) if one.header["pid"] == values["worker"]]
    assert max(map(stride, dump.select("sample"))) >= 8
    assert "in stall" in json.dumps(explain(box, "slow"))
    assert min(map(stride, dump.samples_in("stall"))) == 1
