"""gpu= and gpu_fraction=."""

import pytest
from gpu.fake_cuda import DOUBLES
from gpu.scenario import gap_reasons, kernel_names, run

each_release = pytest.mark.parametrize("release", DOUBLES)


@each_release
@pytest.mark.parametrize(("mode", "records"), [("full", 5), ("kernels", 2)])
def test_only_full_mode_has_cupti_record_calls(box, release, mode, records):
    result = run(
        box,
        """
        cuda, double = begin(gpu=sys.argv[1])
        cuda.kernel("k")
        cuda.memset(8)
        cuda.synchronize()
        report(written=double["written"])
        dump_all(double)
    """,
        mode,
        release=release,
    )
    dump = box.read()
    has_waits = mode == "full" and release != "12.4"
    assert result.values["written"] == records + has_waits
    assert kernel_names(dump) == ["k"] and dump.select("memset")
    assert bool(dump.select("cuda_call")) == (mode == "full")
    assert bool(dump.select("gpu_sync")) == has_waits


def test_a_server_has_one_record_for_a_launch_of_a_graph(box):
    result = run(
        box,
        """
        from contprof._serving import recorder
        cuda, double = Cuda(), Double()
        recorder.start_for_plugin("vllm", "worker")
        cuda.init(0, 1), wait_until_on()
        double.use_real_iterator()
        with cuda.capture() as replay:
            for _ in range(100):
                cuda.kernel("node", device=1, stream=9)
        cuda.kernel("ampere_s1688gemm")
        report(graph=replay(), written=double["written"], status=status())
        dump_all(double)
    """,
    )
    assert result.values == {"graph": 2, "written": 2, "status": "on"}
    eager, graph = box.read().select("kernel")
    assert (eager.name, graph.name, graph.tid) == ("ampere_s1688gemm", "CUDA graph 2", 9)
    assert graph.args == {"device": 1, "graph id": 2}
    assert graph.end_ns - graph.start_ns == pytest.approx(160_000, abs=100)
    assert box.summary()["gpu"]["whole_graph_ms"] == pytest.approx(0.16, abs=0.001)


@pytest.mark.parametrize("mode", ["full", "graphs"])
def test_a_graph_is_still_traced_after_a_gap(box, mode):
    run(
        box,
        """
        cuda, double = begin(gpu=sys.argv[1], gpu_fraction=0.5, gpu_fraction_of="steps")
        when_on = double["enabled"]
        with cuda.capture() as replay:
            cuda.kernel("node")
        for step in range(11):
            contprof.step()
            wait_for(lambda: double["enabled"] == (when_on if step % 10 < 5 else 0))
            replay()
        dump_all(double)
    """,
        mode,
    )
    assert len(box.read().select("kernel")) == 6


def test_the_budget_says_that_it_cannot_see_what_cupti_costs(box):
    code = """
        cuda, double = Cuda(), Double()
        contprof.start(max_overhead=2)
        report(before=contprof.stats()["overhead"]["unmeasured"])
        cuda.init(0), wait_until_on()
        report(after=contprof.stats()["overhead"]["unmeasured"])
    """
    assert run(box, code).values == {"before": [], "after": ["gpu"]}


def test_trivial_calls_cost_no_record_where_cupti_can_tell_them_apart(box):
    run(box, "cuda, double = begin(); cuda.call('cudaGetDevice'); assert double['written'] == 0")


def test_off_never_calls_cupti(box):
    result = run(
        box,
        """
        cuda, double = Cuda(), Double()
        contprof.start(gpu="off")
        cuda.init(0)
        cuda.kernel("k")
        contprof.dump()
        report(status=status(), calls=double["api_calls"])
    """,
    )
    assert result.values == {"status": "off: gpu=off", "calls": 0}


@each_release
def test_fraction_of_time(box, release):
    run(
        box,
        """
        cuda, double = begin(gpu_fraction="40%")
        def launch_while(on):
            # The switch may come between the look and the launch.
            if bool(double["enabled"]) != on:
                return False
            written = double["written"]
            contprof.mark("on" if on else "off")
            correlation = cuda.kernel("on" if on else "off")
            return correlation and double["written"] - written == 2 * on
        for on in (True, False, True):
            wait_for(lambda: launch_while(on))
        dump_all(double)
    """,
        release=release,
    )
    dump = box.read()
    kernels, gaps = dump.select("kernel", "on"), dump.select("gap")
    assert set(gap_reasons(dump)) == {"gpu_fraction"}
    # A gap begins before the switch and ends after it, so it can overlap recorded kernels.
    missed = dump.select("mark", "off")[-1].start_ns
    assert kernels[0].end_ns < missed < kernels[-1].start_ns
    assert any(gap.start_ns <= missed <= gap.end_ns for gap in gaps)


def test_fraction_of_steps(box):
    result = run(
        box,
        """
        cuda, double = begin(gpu_fraction=0.25, gpu_fraction_of="steps")
        when_on = double["enabled"]
        for step in range(45):
            contprof.step()
            wait_for(lambda: double["enabled"] == (when_on if step % 20 < 5 else 0))
            cuda.kernel(str(step))
        report(written=double["written"])
        dump_all(double)
    """,
    )
    dump = box.read()
    assert kernel_names(dump) == [str(step) for step in range(45) if step % 20 < 5]
    assert result.values["written"] == 2 * 15
    assert gap_reasons(dump) == ["gpu_fraction"] * 2
    assert box.summary()["pending_launches"] == 0


FLOOD = """
        cuda, double = begin(max_overhead=0.1, sample_hz=0)
        def flood():
            for _ in range(2000):
                cuda.kernel("k")
            return contprof.stats()["overhead"]
"""


def test_a_budget_switches_kernels_off_and_trouble_brings_them_back(box):
    code = """
        wait_for(lambda: flood()["in_gap"] and not double["enabled"])
        contprof.trigger_on(latency_ms=1, span="late")
        with contprof.span("late"):
            wait_for(lambda: double["enabled"])
            cuda.kernel("in trouble")
            report(dump=dump_all(double))
    """
    dump = box.read(run(box, FLOOD + code).values["dump"])
    gaps = {(gap.name, gap.args["reason"]) for gap in dump.select("gap")}
    assert ("GPU not recorded", "max_overhead") in gaps and "in trouble" in kernel_names(dump)


def test_where_that_can_deadlock_kernels_stay_on_and_do_not_starve_ops(box):
    code = """
        when_on = double["enabled"]
        for _ in range(5):
            flood(), double.drain()
        time.sleep(0.1)
        told = contprof.stats()["overhead"]
        assert told["detail_percent"] <= told["always_on_percent"] / 4, told
        def flood_with_spans():
            for _ in range(20_000):
                with contprof.span("flood"):
                    pass
            return contprof.stats()["overhead"]["in_gap"]
        wait_for(flood_with_spans)
        dump_in_time()  # by when CUPTI's thread has heard of the gap
        report(collects=double["enabled"] == when_on)
    """
    assert run(box, FLOOD + code, release="12.4", env={"CONTPROF_BUFFER": "4MiB"}).values[
        "collects"
    ]
