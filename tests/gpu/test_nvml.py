"""NVML's counters, from doubles of the driver's two libraries."""

import collections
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
    assert box.read().lost["bad_value"] >= 13


def test_blocked_call_hangs_nothing(box, run):
    result = run("""
        init_cuda()
        contprof.start()
        wait_for(lambda: status() == "on")
        knob("blocks").value = 1
        wait_for(lambda: knob("blocked_calls").value == 1)
        contprof.dump()
        if os.fork() == 0:
            knob("blocks").value = 0
            contprof.start()
            wait_for(lambda: status() == "on")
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
