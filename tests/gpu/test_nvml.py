"""NVML's counters and errors, from doubles of the driver's two libraries."""

import collections
import json
import subprocess
import sys
import textwrap

import pytest
from gpu.nvtx_nvml_build import compile_cpp

PRELUDE = """
import ctypes, functools
GPU_IS_LOST = 15

def init_cuda():
    ctypes.CDLL("libcuda.so.1").cuInit(0)

@functools.cache
def knob(name):
    return ctypes.c_int.in_dll(ctypes.CDLL("libnvidia-ml.so.1"), name)

def status():
    return contprof.stats()["sources"]["nvml"]

def send_xid(xid, device=2, instance=0xFFFFFFFF, kind=8):
    ctypes.CDLL("libnvidia-ml.so.1").send_event(device, ctypes.c_uint64(kind), xid, instance)

def count_errors(field, count, link=0):
    ctypes.CDLL("libnvidia-ml.so.1").count_errors(2, field, link, count)

def begin():
    init_cuda()
    contprof.start()
    wait_for(lambda: status() == "on")

def nvml_is_loaded():
    return "libnvidia-ml" in open("/proc/self/maps").read()

def nvml_threads():
    names = (open(f"/proc/self/task/{tid}/comm").read() for tid in os.listdir("/proc/self/task"))
    return sum(name == "contprof-nvml\\n" for name in names)
"""


@pytest.fixture(scope="session")
def drivers(tmp_path_factory):
    """Values of LD_LIBRARY_PATH."""
    cuda, new, old = (tmp_path_factory.mktemp(name) for name in ("cuda", "new", "old"))
    shared = ["-shared", "-fPIC"]
    compile_cpp("nvml_cuda_double.cpp", cuda / "libcuda.so.1", *shared)
    compile_cpp("nvml_double.cpp", new / "libnvidia-ml.so.1", *shared)
    compile_cpp("nvml_double.cpp", old / "libnvidia-ml.so.1", *shared, "-DOLD_DRIVER")
    return {"new": f"{cuda}:{new}", "old": f"{cuda}:{old}", "no nvml": cuda, "none": None}


@pytest.fixture
def run(box, drivers):
    def run(code, driver="new"):
        # An empty folder keeps the real CUPTI away from the double.
        env = {"LD_LIBRARY_PATH": drivers[driver], "CONTPROF_CUPTI_DIR": box.ring_dir}
        return box.run(PRELUDE + textwrap.dedent(code), env=env)

    return run


def skip_if_installed(library):
    load = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({library!r})"]
    if subprocess.run(load, capture_output=True).returncode == 0:
        pytest.skip(f"{library} is installed")


def counters(dump):
    series = collections.defaultdict(list)
    for event in dump.select("counter"):
        if event.name.startswith("GPU "):
            series[event.name].append(event.args["value"])
    return series


@pytest.mark.parametrize("driver", ["new", "old"])
def test_visible_devices_under_cudas_numbers(box, run, driver):
    result = run(
        """
        knob("reasons").value = 0x4
        init_cuda()
        contprof.start()
        wait_for(lambda: status() == "on")
        contprof.dump()
        contprof.stop()
        wait_for(lambda: knob("users").value == 0)
        """,
        driver,
    )
    dump = box.read()
    assert {name: values[0] for name, values in counters(dump).items()} == {
        "GPU 0 utilisation (%)": 92,
        "GPU 0 memory used (MiB)": 70_002,
        "GPU 0 SM clock (MHz)": 1402,
        "GPU 0 memory clock (MHz)": 2602,
        "GPU 0 power (W)": 302,
        "GPU 0 temperature (C)": 62,
        "GPU 0 throttled: power cap": 1,
        # The MIG instance's own memory, and the rest from its board.
        "GPU 1 memory used (MiB)": 70_003,
        "GPU 1 SM clock (MHz)": 1400,
        "GPU 1 memory clock (MHz)": 2600,
        "GPU 1 power (W)": 300,
        "GPU 1 temperature (C)": 60,
        "GPU 1 throttled: power cap": 1,
    }
    assert "bad_value" not in dump.lost
    assert "NVML" not in result.stderr


def test_reason_has_a_counter_once_it_was_active(box, run):
    result = run("""
        knob("reasons").value = 0x40
        init_cuda()
        contprof.start()
        wait_for(lambda: status() == "on")
        knob("reasons").value = 0x1000
        # Each round asks both devices, so after two more the first has been recorded.
        calls = knob("reasons_calls").value
        wait_for(lambda: knob("reasons_calls").value >= calls + 2 + calls % 2)
        contprof.dump()
        report(unsupported_calls=knob("unsupported_calls").value)
    """)
    prefix = "GPU 0 throttled: "
    series = {n.removeprefix(prefix): v for n, v in counters(box.read()).items() if prefix in n}
    assert {name: (values[0], values[-1]) for name, values in series.items()} == {
        "temperature (hardware)": (1, 0),
        "reason 0x1000": (1, 1),
    }
    assert result.values == {"unsupported_calls": 1}


def test_waits_for_the_program_to_initialise_cuda(run):
    result = run("""
        contprof.start()
        time.sleep(0.2)
        count = ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
        report(status=status(), loaded=nvml_is_loaded(), initialised=count == 0)
        init_cuda()
        wait_for(lambda: status() == "on")
    """)
    assert result.values == {
        "status": "off: the program has not initialised CUDA yet",
        "loaded": False,
        "initialised": False,
    }


def test_gpu_off(run):
    result = run("""
        init_cuda()
        contprof.start(gpu="off")
        report(status=status(), threads=nvml_threads())
    """)
    assert result.values == {"status": "off: gpu=off", "threads": 0}


def test_no_driver(run):
    skip_if_installed("libcuda.so.1")
    result = run("contprof.start(); report(status=status(), threads=nvml_threads())", "none")
    status = "off: there is no NVIDIA driver (libcuda.so.1)"
    assert (result.values, result.stderr) == ({"status": status, "threads": 0}, "")


def test_no_nvml(run):
    skip_if_installed("libnvidia-ml.so.1")
    code = """
        init_cuda()
        contprof.start()
        report(status=wait_for(lambda: "libnvidia" in status() and status()))
    """
    assert run(code, "no nvml").values == {"status": "off: there is no NVML (libnvidia-ml.so.1)"}


def test_failures_are_explained_and_counted(box, run):
    result = run("""
        init_cuda()
        knob("fails_with").value = GPU_IS_LOST
        contprof.start()
        report(at_start=wait_for(lambda: "lost" in status() and status()))
        contprof.stop()
        knob("fails_with").value = 0
        contprof.start()
        wait_for(lambda: status() == "on")
        knob("fails_with").value = GPU_IS_LOST
        report(later=wait_for(lambda: "lost" in status() and status()))
        contprof.dump()
    """)
    assert result.values == {
        "at_start": "off: NVML does not start: GPU is lost",
        "later": "off: NVML gives no readings: GPU is lost",
    }
    lost, last = map(box.read, box.dumps())
    assert last.lost["bad_value"] >= 13
    assert lost.trigger["reason"].startswith("GPU 0 reported an error: the GPU can no longer be")


def test_blocked_call_hangs_nothing(box, run):
    result = run("""
        init_cuda()
        contprof.start()
        wait_for(lambda: status() == "on")
        knob("blocks").value = 1
        wait_for(lambda: knob("blocked_calls").value == 1)
        contprof.dump()
        if os.fork() == 0:
            contprof.start()
            contprof.stop()
            os._exit(0)
        report(child=os.wait()[1])
        wait_for(lambda: "has not answered" in status())
        contprof.stop()
        contprof.start()
        wait_for(lambda: knob("blocked_calls").value == 2)
    """)
    assert result.values == {"child": 0}
    assert counters(box.read())["GPU 0 power (W)"][0] == 302


def test_only_devices_with_a_context_are_asked(box, run):
    result = run("""
        contexts = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "contexts")
        contexts.value = 0
        init_cuda()
        contprof.start()
        wait_for(lambda: "no context" in status())
        report(calls=knob("reasons_calls").value)
        contexts.value = 2
        wait_for(lambda: status() == "on")
        contprof.dump()
    """)
    assert result.values == {"calls": 0}
    assert {name[:5] for name in counters(box.read())} == {"GPU 1"}


def test_hardware_counters_outlast_a_loss_of_permission(box, run):
    result = run("""
        knob("has_gpm").value = 1
        begin()
        wait_for(lambda: knob("gpm_samples").value >= 4)
        knob("gpm_fails_with").value = 4
        report(status=wait_for(lambda: "GPU 0" in status() and status()))
        knob("gpm_fails_with").value = 0
        wait_for(lambda: status() == "on")
        contprof.dump()
        contprof.stop()
        report(allocations=knob("allocations").value)
    """)
    status = "on, but without GPU 0 hardware counters: Insufficient Permissions"
    assert result.values == {"status": status, "allocations": 0}
    dump = box.read()
    series = {name: set(values) for name, values in counters(dump).items()}
    assert {
        "GPU 0 SM activity (%)": {2.2},
        "GPU 0 SM occupancy (%)": {3.2},
        "GPU 0 Tensor Core activity (%)": {5.2},
        "GPU 0 DRAM bandwidth (%)": {10.2},
        "GPU 0 PCIe sent (MiB/s)": {20.2},
        "GPU 0 PCIe received (MiB/s)": {21.2},
        "GPU 0 NVLink received (MiB/s)": {60.2},
        "GPU 0 NVLink sent (MiB/s)": {61.2},
        "GPU 1 SM activity (%)": {2.3},
    }.items() <= series.items()
    assert "GPU 1 NVLink sent (MiB/s)" not in series and dump.lost["bad_value"] >= 1
    assert "GPU 0 SM activity (%)" in {e["name"] for e in box.chrome()["traceEvents"]}
    sql = "select max(value) from counters where name = 'GPU 0 Tensor Core activity (%)'"
    assert "5.2" in box.fr_dump(box.only_dump(), "--sql", sql).stdout


def test_what_is_refused_from_the_start_is_no_failure(box, run):
    run("""
        knob("has_gpm").value = 1
        knob("gpm_fails_with").value = knob("events_fail_with").value = 4
        begin()
        contprof.dump()
    """)
    dump = box.read()
    assert "bad_value" not in dump.lost and "GPU 0 SM activity (%)" not in counters(dump)


def errors(dump):
    marks = dump.select("mark", "GPU error")
    return [tuple(m.args.get(key) for key in ("device", "xid", "fatal", "count")) for m in marks]


@pytest.mark.parametrize(
    ("xids", "named", "verdict"),
    [
        ([13] * 100 + [43], 13, "usually means a fault in the program"),
        ([31, 45, 48], 48, "usually means a fault in the hardware"),
        ([119], 119, "usually means a fault in the driver or the hardware"),
        ([999], 999, "does not tell whether the program or the hardware"),
    ],
    ids=["program", "hardware", "driver", "unknown"],
)
def test_a_fatal_xid_gives_one_dump_that_says_whose_fault_it_usually_is(
    box, run, xids, named, verdict
):
    run(f"""
        begin()
        knob("blocks").value = 1  # so that one round finds them all
        wait_for(lambda: knob("blocked_calls").value)
        for xid in {xids}:
            send_xid(xid)
        knob("blocks").value = 0
        wait_for_dumps(1)
    """)
    dump = box.read(box.only_dump())
    reason = dump.trigger["reason"]
    assert dump.trigger["kind"] == "gpu_error"
    assert reason.startswith(f"GPU 0 reported Xid {named}: ") and verdict in reason
    assert {xid: count for _, xid, _, count in errors(dump)} == collections.Counter(xids)
    explanation = json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)
    assert (explanation["verdict"], explanation["summary"]) == ("gpu_error", reason)
    assert explanation["findings"][0]["cause"] == "gpu_error"


def test_errors_that_harm_no_work_are_events_and_give_no_dump(box, run):
    run("""
        count_errors(3, 1000)  # from before the program
        begin()
        send_xid(145), send_xid(0, kind=0x200)
        send_xid(79, device=1), send_xid(31, device=0, instance=4)  # other programs' devices
        count_errors(3, 2), count_errors(163, 5, link=0), count_errors(163, 6, link=3)
        time.sleep(1.5)
        contprof.dump()
    """)
    dump = box.read(box.only_dump())
    assert errors(dump) == [(0, 145, 0, 1), (0, None, 0, 1), (0, None, 0, 2), (0, None, 0, 11)]
    rows = box.summary()["gpu"]["errors"]["rows"]
    assert [(row["error"], row["count"]) for row in rows[2:]] == [
        ("a corrected ECC error", 2),
        ("an NVLink packet was corrupt", 11),
    ]


def test_a_repeated_failure_dumps_again_only_if_it_turns_out_to_be_the_hardware(box, run):
    run("""
        begin()
        send_xid(31, device=0, instance=5)
        wait_for_dumps(1)
        send_xid(31)
        time.sleep(1.2)
        count_errors(4, 1)
        contprof.dump()
        wait_for_dumps(3)
    """)
    reasons = [
        t["reason"] for t in (box.read(d).trigger for d in box.dumps()) if t["kind"] != "call"
    ]
    assert [reason.split(".")[0] for reason in reasons] == [
        "GPU 1 reported Xid 31: an access to an illegal address",
        "GPU 0 reported an error: an uncorrectable ECC error",
    ]


def test_the_dump_of_a_crash_has_the_xid_that_came_just_before(box, drivers):
    env = {"LD_LIBRARY_PATH": drivers["new"], "CONTPROF_CUPTI_DIR": box.ring_dir}
    box.run(PRELUDE + "begin(); send_xid(79); os.abort()", env=env, status=-6)
    (crash,) = (path for path in box.dumps() if "crash" in path.name)
    line = "GPU 0, Xid 79: the GPU has fallen off the bus; fatal; usually a fault of the hardware"
    assert line in box.fr_dump(crash, "--full").stdout


def test_a_child_that_is_forked_after_cuda_does_not_ask(run):
    result = run("""
        begin()
        if os.fork() == 0:
            contprof.start()
            report(status=status(), threads=nvml_threads())
            os._exit(0)
        os.wait()
    """)
    assert "forked after CUDA" in result.values["status"] and result.values["threads"] == 0
