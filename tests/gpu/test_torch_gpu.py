"""With the real torch, which finds the double where its own CUPTI would be.

torch sees no GPU on the fake driver, so OtherProfiler does to CUPTI what Kineto would.
"""

import os

import pytest
from gpu.fake_cuda import DOUBLES, DRIVER
from gpu.scenario import gap_reasons, gpu_losses, kernel_names, run

from support.chrome_trace import slices

PROGRAM = """
    import contextlib
    contprof.start()
    time.sleep(0.3)
    report(before_torch=loaded_cuptis())

    # torch may load CUPTI well before its own library.
    class SlowImport:
        def find_spec(self, name, *_):
            if name == "torch._utils":
                self.double = Double()
                time.sleep(0.5)

    sys.meta_path.insert(1, SlowImport())
    import torch
    cuda, double = Cuda(), Double()
    time.sleep(0.3)
    report(calls_before_cuda=double["api_calls"])
    # What torch.cuda does at its first use, which it cannot do on the fake driver.
    cuda.init()
    ours = [call for call, _ in torch.cuda._queued_calls if "contprof" in call.__module__]
    assert ours == [contprof._native.look_for_cupti, contprof._gpu_memory.watch]
    ours[0]()
    report(before_context=status())
    cuda.init(0)
    wait_for(lambda: contprof.stats()["sources"]["torch"].startswith("on"))
    report(after_torch=loaded_cuptis())

    library = torch.library.Library("demo", "DEF")
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", lambda x: cuda.kernel("scale_kernel") and x.clone(), "CPU")
    x = torch.ones(2)
    with contprof.span("request"):
        torch.ops.demo.scale(x)
    with cuda.capture() as replay:
        torch.ops.demo.scale(x)
    replay()
    report(ops=dump_all(double))

    # torch tries this when it annotates a graph. Without the package cupti, it fails.
    with contextlib.suppress(ImportError):
        import torch.profiler._cuspy.core
    assert status() == "on"

    other = OtherProfiler(double)
    for keeps_subscription in (False, True):
        cuda.kernel("before")
        double.drain()
        with torch.profiler.profile() as profile:
            assert (double["enabled"], other.subscribe()) == (0, 0)
            report(aside=status())
            with other.collecting():
                cuda.kernel("theirs")
            x.add(1)
            if not keeps_subscription:
                other.unsubscribe()
        assert "aten::add" in [event.name for event in profile.events()]
        wait_until_on()
        cuda.kernel("after")
    report(shared=dump_all(double), theirs=[other.bytes_received, other.foreign_buffers])
"""


@pytest.fixture(scope="module")
def values(module_box):
    packages = module_box.folder / "packages"
    library = packages / "nvidia/cuda_cupti/lib" / DOUBLES["13.0"].name
    library.parent.mkdir(parents=True)
    library.symlink_to(DOUBLES["13.0"])
    path = f"{packages}{os.pathsep}{module_box.environment['PYTHONPATH']}"
    return run(
        module_box, PROGRAM, env={"PYTHONPATH": path, "LD_LIBRARY_PATH": DRIVER.parent}
    ).values


def test_starting_before_torch_leaves_the_loading_to_torch(values):
    assert values["before_torch"] == []
    assert values["after_torch"] == [str(DOUBLES["13.0"])]


def test_cupti_is_untouched_until_torch_uses_cuda_and_then_ready_in_time(module_box, values):
    assert (values["calls_before_cuda"], values["before_context"]) == (0, "on")
    assert module_box.read(values["ops"]).select("mark", "CUDA context created")


def test_kernels_name_the_op_that_launched_or_captured_them(module_box, values):
    trace = module_box.chrome(values["ops"])
    launched, replayed = sorted(slices(trace, "kernel"), key=lambda kernel: kernel.start_ns)
    ops = {op.args.get("External id"): op.name for op in slices(trace, "cpu_op")}
    assert launched.args["launched by"] == ops[launched.args["External id"]] == "demo::scale"
    assert replayed.args["captured op"] == "demo::scale"


def test_torch_profiler_has_cupti_to_itself(values):
    assert values["aside"] == "off: CUPTI is left to torch.profiler"
    assert values["theirs"] == [2 * 216, 0]


def test_gap_is_marked_and_recording_resumes_with_or_without_the_subscription(module_box, values):
    dump = module_box.read(values["shared"])
    assert kernel_names(dump)[2:] == ["before", "after"] * 2
    assert gap_reasons(dump) == ["CUPTI is left to torch.profiler"] * 2
    assert gpu_losses(dump) == {}
    around = dump.select("kernel", "before"), dump.select("gap"), dump.select("kernel", "after")
    for before, gap, after in zip(*around, strict=True):
        assert before.end_ns <= gap.start_ns and gap.end_ns <= after.start_ns
