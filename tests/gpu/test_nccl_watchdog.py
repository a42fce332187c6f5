"""Torch's NCCL watchdog and its flight recorder, through the real libtorch."""

import importlib.util
import json
import mmap
import pickle
import signal
from pathlib import Path

import pytest
from gpu.nvtx_nvml_build import compile_cpp

from support.dump_file import read_values

KEY = "pytorch.ProcessGroupNCCL__dumpDebuggingInfo"
RANK = {"RANK": 0, "WORLD_SIZE": 2}
LIBTORCH_CUDA = Path(importlib.util.find_spec("torch").origin).parent / "lib/libtorch_cuda.so"

# Torch is imported once. Each case runs in a child of its own, with its own folder of dumps.
CASES = """
    import ctypes, json, resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    contprof.start()
    import torch, torch.distributed as dist
    from torch.monitor import _WaitCounter
    c10d = torch._C._distributed_c10d
    KEY, LIBTORCH_CUDA = sys.argv[1:]

    def counter():
        with _WaitCounter("pytorch.ProcessGroupNCCL__checkTimeout").guard():
            pass
        assert contprof.stats()["dumps"]["written"] == 0
        # Torch tries a second time without stacks. This thread holds the GIL throughout.
        for _ in range(2):
            with _WaitCounter(KEY).guard():
                pass
        os.abort()

    def stopped():
        contprof.stop()
        with _WaitCounter(KEY).guard():
            pass

    def abort_hook():
        def create(store, rank, size, timeout):
            options = c10d.ProcessGroupNCCL2.Options()
            options.enable_reconfigure = True  # so that it needs no device yet
            return c10d.ProcessGroupNCCL2(store, rank, size, options)

        dist.Backend.register_backend("deviceless", create, devices=["cuda"])
        dist.init_process_group("deviceless", store=dist.HashStore(), rank=0, world_size=1)
        backend = dist.group.WORLD._get_backend(torch.device("cuda"))
        # What its watchdog calls at a timeout. PyDLL keeps the GIL.
        run_hooks = ctypes.PyDLL(LIBTORCH_CUDA)._ZN4c10d5nccl216ProcessGroupNCCL13runAbortHooksEv
        for _ in range(3):
            run_hooks(ctypes.c_void_p.from_address(id(backend) + object.__basicsize__))
        os.kill(os.getpid(), 9)

    def gloo():
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(7))
        dist.broadcast(torch.ones(3), 0)
        dump_when(lambda dump: dump.footer["attachments"])
        report(torchs_own=json.loads(c10d._dump_fr_trace_json())["entries"])

    nccl = getattr(c10d, "ProcessGroupNCCL", None)
    nccl2 = getattr(c10d, "ProcessGroupNCCL2", None)
    report(has_legacy=nccl not in (None, nccl2), has_nccl2=nccl2 is not None)
    for case in (counter, stopped, gloo, *[abort_hook] * (nccl2 is not None)):
        if (child := os.fork()) == 0:
            contprof.start(dump_dir=case.__name__, job=case.__name__)
            case()
            os._exit(0)
        report(**{case.__name__: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])})
"""


@pytest.fixture(scope="module")
def cases(module_box):
    env = RANK | {"TORCH_FR_DUMP_TEMP_FILE": module_box.folder / "torchs_own_"}
    return module_box.run(CASES, KEY, LIBTORCH_CUDA, env=env, timeout_s=300)


def dumps_of(box, case):
    paths = sorted((box.folder / case).glob("*.frd"), key=lambda path: path.name.split("-")[-2])
    return [(box.read(path).trigger["kind"], path) for path in paths]


def test_the_wait_counter_gives_a_dump_before_the_abort(module_box, cases):
    assert cases.values["counter"] == -signal.SIGABRT, cases.stderr
    assert [kind for kind, _ in dumps_of(module_box, "counter")] == ["collective_timeout", "crash"]


def test_a_stopped_recorder_ignores_the_watchdog(module_box, cases):
    assert cases.values["stopped"] == 0, cases.stderr
    assert not dumps_of(module_box, "stopped")
    assert not [line for line in cases.said if "has not called start" in line]


def test_the_abort_hook_returns_only_once_the_dump_is_whole(module_box, cases):
    if not cases.values["has_nccl2"]:
        pytest.skip("this torch has no nccl2 backend")
    assert cases.values["abort_hook"] == -signal.SIGKILL, cases.stderr
    kinds = [kind for kind, _ in dumps_of(module_box, "abort_hook")]
    assert kinds.count("collective_timeout") == 1, cases.stderr
    assert "pg_config" in pickle.loads((module_box.folder / "torchs_own_0").read_bytes())


def test_the_cuda_wheel_has_the_key_if_it_has_the_older_backend(cases):
    if not LIBTORCH_CUDA.exists():
        pytest.skip("this torch is built without CUDA")
    assert cases.values["has_legacy"] or cases.values["has_nccl2"]
    with LIBTORCH_CUDA.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        assert (data.find(KEY.encode() + b"\0") >= 0) == cases.values["has_legacy"]


def test_gloos_entries_are_attached(module_box, cases):
    assert cases.values["gloo"] == 0, cases.stderr
    ((_, path),) = dumps_of(module_box, "gloo")
    text = module_box.fr_dump(path, "--attachment", "torch_gloo").stdout
    entries = json.loads(text)["entries"]
    assert [entry["input_sizes"] for entry in entries] == [[[7]], [[3]]]
    assert [entry["record_id"] for entry in cases.values["torchs_own"]] == [0, 1]

    dump = module_box.read(path)
    assert "attachments" not in dump.header
    frame = read_values(path)[dump.footer["attachments"]["torch_gloo"]]
    assert frame == {"type": "attachment", "name": "torch_gloo", "content": text}
    assert not module_box.summary(path)["warnings"]
    assert (
        "it has memory, torch_gloo"
        in module_box.fr_dump(path, "--attachment", "x", status=1).stderr
    )
    cut = module_box.folder / "cut.frd"
    cut.write_bytes(path.read_bytes()[:-20])
    assert "cut short" in module_box.fr_dump(cut, "--attachment", "torch_gloo", status=1).stderr


@pytest.fixture(scope="module")
def torch_double(tmp_path_factory):
    path = tmp_path_factory.mktemp("torch") / "libtorch_cpu.so"
    flags = ("-shared", "-fPIC", "-Wl,-soname,libtorch_cpu.so")
    return compile_cpp("nccl_torch_double.cpp", path, *flags)


def test_a_stuck_or_huge_flight_recorder_holds_up_no_dump(box, torch_double):
    code = """
        import ctypes, pathlib
        torch = ctypes.CDLL(sys.argv[1])
        contprof.start()
        ctypes.c_int.in_dll(torch, "is_stuck").value = 1
        report(first=contprof.dump())
        contprof.stop(), contprof.start()
        report(second=contprof.dump())
        names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
        assert names.count("contprof-torch\\n") == 1
        ctypes.c_int.in_dll(torch, "finished_bytes").value = 9 << 20
        ctypes.c_int.in_dll(torch, "is_stuck").value = 0
        report(huge=dump_when(lambda dump: dump.footer["attachments"]))
        ctypes.c_int.in_dll(torch, "is_stuck").value = 1
        contprof.dump()  # nor the exit
    """
    values = box.run(code, torch_double, env=RANK).values
    said = {k: box.read(v).header["sources"]["torch_flight_recorder"] for k, v in values.items()}
    assert said["first"] == "off: torch did not answer in time"
    assert "since an earlier dump" in said["second"]
    assert "finished ones are left out" in said["huge"]
    text = box.fr_dump(values["huge"], "--attachment", "torch_gloo").stdout
    assert json.loads(text) == {"entries": [{"finished": ""}]}


def test_outside_a_distributed_job_torch_is_not_asked(box, torch_double):
    code = "import ctypes; ctypes.CDLL(sys.argv[1]); contprof.start(); contprof.dump()"
    box.run(code, torch_double, env={"RANK": None})
    dump = box.read()
    assert ([*dump.footer["attachments"]], dump.header["sources"]["torch_flight_recorder"]) == (
        ["memory"],
        "on",
    )


def test_nccl2_groups_are_recorded_and_keep_their_device(box):
    """With enable_reconfigure the real backend can be built without a GPU, but not destroyed."""
    code = """
        contprof.start()
        import torch, torch.distributed as dist
        backend_type = getattr(torch._C._distributed_c10d, "ProcessGroupNCCL2", None)
        if backend_type is not None:
            dist.init_process_group(
                "nccl2", store=dist.HashStore(), rank=0, world_size=1, enable_reconfigure=True
            )
            report(status=contprof.stats()["sources"]["collectives"])
            options = backend_type.Options()
            options.enable_reconfigure = True
            by_hand = backend_type(dist.HashStore(), 0, 1, options, torch.device("cuda:3"))
            report(device=str(by_hand.bound_device_id))
        os._exit(0)
    """
    result = box.run(code)
    if not result.values:
        pytest.skip("this torch has no nccl2")
    assert (result.values, result.warnings) == ({"status": "on", "device": "cuda:3"}, [])
