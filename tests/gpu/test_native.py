"""C++ and CUDA programs, without Python."""

import signal
from pathlib import Path

import pytest
from gpu.fake_cuda import BUILT, DOUBLES, DRIVER, REAL_CUPTI, ROOT
from gpu.scenario import gpu_machine

from support.child import wait_for
from support.chrome_trace import slices

PREFIX = ROOT / "build/prefix"
SAXPY = "saxpy(int, float, float*, float*)"


def test_program_built_against_the_installed_package(box):
    build = box.folder / "build"
    settings = {
        "CMAKE_PREFIX_PATH": PREFIX,
        "CUDA_INCLUDE": REAL_CUPTI.parent.with_name("include"),
        "CUDA_DRIVER": DRIVER,
    }
    source = Path(__file__).with_name("programs") / "linked"
    options = (f"-D{name}={value}" for name, value in settings.items())
    box.launch("cmake", "-S", source, "-B", build, *options).wait()
    box.launch("cmake", "--build", build).wait()

    result = box.launch(build / "linked", env=gpu_machine()).wait()
    assert result.values["sources"]["gpu"] == "on"
    (kernel,) = slices(box.chrome(), "kernel")
    assert (kernel.name, kernel.args["launched by"]) == (SAXPY, "solve")


def launch_injected(box, **environment):
    (library,) = PREFIX.glob("lib*/libcontprof.so")
    environment["CUDA_INJECTION64_PATH"] = library
    program = box.launch(BUILT / "unmodified_program", box.folder / "done", env=environment)
    program.value("launched")
    return program


@pytest.mark.parametrize("release", DOUBLES)
def test_unmodified_program_is_recorded_from_its_first_kernel(box, release):
    # With every release installed, it is the driver's version that decides.
    folders = ":".join(str(path.parent) for path in (DRIVER, *DOUBLES.values()))
    program = launch_injected(box, **gpu_machine(release) | {"LD_LIBRARY_PATH": folders})
    assert str(DOUBLES[release]) in Path(f"/proc/{program.pid}/maps").read_text()
    program.popen.send_signal(signal.SIGUSR2)
    wait_for(box.dumps)
    (box.folder / "done").touch()
    assert program.wait().warnings == []
    assert [(k.name, k.track) for k in slices(box.chrome(), "kernel")] == [(SAXPY, (1, 7))] * 10
    assert [mark.args for mark in box.read().select("mark")] == [{"device": 1}]
    assert list(box.ring_dir.iterdir()) == []


def test_wrong_option_does_not_stop_an_unmodified_program(box):
    (box.folder / "done").touch()
    (warning,) = launch_injected(box, **gpu_machine(), CONTPROF_GPU="most").wait().warnings
    assert "not recorded" in warning and "most" in warning
