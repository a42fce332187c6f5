"""`shapes`, `memory_by_op` and the GPU allocator's counters, against torch's profiler."""

import json

import pytest

PROGRAM = """
    import ctypes, random, subprocess, warnings
    import torch
    from torch.profiler import ProfilerActivity, profile

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    def scene(**options):
        def run(play):
            contprof.start(**options)
            play()
            report(**{play.__name__: contprof.dump()})
            contprof.stop()
        return run

    def work():
        model = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 3), torch.nn.Linear(6, 3))
        model.append(torch.nn.BatchNorm1d(4, affine=False))  # it passes undefined tensors
        model(torch.ones(5, 2, 8)).square().mean().backward()
        choose = random.Random(7)
        types = [torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
        types += [torch.float16, torch.bfloat16, torch.float64, torch.complex64]
        for _ in range(60):
            sizes = [choose.choice([0, 1, 1, 2, 3]) for _ in range(choose.randrange(9))]
            x = torch.zeros(sizes, dtype=choose.choice(types))
            torch.stack([x] * choose.choice([1, 2, 3, 31])).add(x, alpha=1)

    work()

    @scene(shapes=True, memory_by_op=True)
    def compared():
        options = dict(activities=[ProfilerActivity.CPU], record_shapes=True, profile_memory=True)
        with profile(**options) as profiler, contprof.span("work"):
            work()
        profiler.export_chrome_trace("profiler.json")

    @scene(memory_by_op=True)
    def memory():
        x = torch.empty(1000)
        x.resize_(3000)
        try:
            torch.empty(1 << 50)
        except RuntimeError as error:
            report(refusal=str(error))
        worker = threading.Thread(target=lambda: torch.empty(7, dtype=torch.int8))
        worker.start()
        worker.join()

    @scene(shapes=True)
    def unusual():
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        with contprof.span("nested"):
            torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]).relu()
        with contprof.span("sparse"):
            torch.eye(3).to_sparse().neg()
            torch.eye(4).to_sparse_csr().neg()
        with contprof.span("meta"):
            torch.empty(1 << 40, 2, device="meta").t()
        with contprof.span("undefined"):
            torch.ones(2, 3)[:, torch.tensor([0])]
        with contprof.span("long"):
            torch.cat([torch.ones([1] * 9)] * 30)
            torch.ones([1] * 200).detach()
        mode = FakeTensorMode(shape_env=ShapeEnv())
        fake = mode.from_tensor(torch.ones(5, 6), static_shapes=False)
        with contprof.span("symbolic"), mode:
            fake.t()
        report(guards=len(mode.shape_env.guards))

    @scene()
    def plain():
        torch.ones(3).sin()

    # With no GPU the allocator never runs, so this makes its call, through its own library.
    maps = [line.split() for line in open("/proc/self/maps") if "libc10_cuda.so" in line]
    if maps:
        table = subprocess.check_output(["readelf", "-rW", maps[0][-1]], text=True)
        (row,) = (line for line in table.splitlines() if "reportMemoryUsageToProfiler" in line)
        slot = int(maps[0][0].split("-")[0], 16) + int(row.split()[0], 16)
        call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)
        allocator_reports = call(ctypes.c_void_p.from_address(slot).value)
        asked = []

        def statistics(device):
            asked.append([device, threading.current_thread().name])
            return {"num_alloc_retries": len(asked) - 1}

        torch._C._cuda_memoryStats = statistics
        library = torch.library.Library("double", "DEF")
        library.define("allocate(int size, int allocated, int reserved) -> ()")
        on_gpu_3 = lambda *sizes: allocator_reports(64, *sizes, 3 << 8 | 1)
        library.impl("allocate", on_gpu_3, "CompositeExplicitAutograd")

        @scene(memory_by_op=True)
        def gpu():
            for count, sizes in enumerate([(512, 512, 2 << 20), (8 << 20, 9 << 20, 20 << 20)], 1):
                # The main thread may be an event loop by now, which must not wait for this one.
                worker = threading.Thread(target=on_gpu_3, args=(512, 512, 1 << 20))
                worker.start()
                worker.join()
                contprof.dump().unlink()
                time.sleep(0.01)
                assert len(asked) == count - 1
                torch.ops.double.allocate(*sizes)
                wait_for(lambda: len(asked) == count)
                contprof.dump().unlink()
            torch.ops.double.allocate(-(8 << 20), 1 << 20, 20 << 20)
        report(asked=asked, initialised=torch.cuda.is_initialized())
"""


def ops_in(dump, span_name):
    (span,) = dump.select("span", span_name)
    return [op for op in dump.select("op") if span.start_ns <= op.start_ns <= span.end_ns]


def shapes_of(op):
    return [json.loads(op.args.get(key, "[]")) for key in ("Input Dims", "Input type")]


@pytest.fixture
def profiled(played, module_box):
    events = json.loads((module_box.folder / "profiler.json").read_text())["traceEvents"]
    return sorted(events, key=lambda event: (event.get("ts", 0), -event.get("dur", 0)))


def test_shapes_and_types_equal_the_profilers(scene, profiled):
    dump = scene("compared")
    ours = [[op.name, *shapes_of(op)] for op in ops_in(dump, "work")]
    theirs = [
        [event["name"], event["args"].get("Input Dims", []), event["args"].get("Input type", [])]
        for event in profiled
        if event.get("cat") == "cpu_op"
    ]
    assert len(ours) > 500 and ours == theirs
    assert dump.header["sources"]["torch"] == "on, with shapes and memory_by_op"


def test_allocations_equal_the_profilers(scene, profiled):
    sizes, in_op_until = [], 0
    for event in profiled:
        if event.get("cat") == "cpu_op":
            in_op_until = max(in_op_until, event["ts"] + event["dur"])
        elif event["name"] == "[memory]" and event["ts"] < in_op_until:
            sizes.append(event["args"]["Bytes"])
    ours = [op.args.get("allocated_bytes", 0) for op in ops_in(scene("compared"), "work")]
    assert sum(ours) == sum(size for size in sizes if size > 0) > 0


def test_an_op_has_its_own_allocations_and_frees(played, scene):
    assert [(op.name, op.args) for op in scene("memory").select("op")] == [
        ("aten::empty", {"allocated_bytes": 4000}),
        ("aten::resize_", {"allocated_bytes": 12000, "freed_bytes": 4000}),
        ("aten::empty", {}),
        ("aten::empty", {"allocated_bytes": 7}),
    ]
    assert "allocate" in played.values["refusal"]


@pytest.mark.parametrize(
    ("kind", "name", "sizes", "types"),
    [
        ("nested", "aten::relu", [[]], ["float"]),
        ("sparse", "aten::neg", [[3, 3]], ["float"]),
        ("sparse", "aten::neg", [[4, 4]], ["float"]),
        ("meta", "aten::t", [[1 << 40, 2]], ["float"]),
        ("symbolic", "aten::t", [[]], ["float"]),
        ("undefined", "aten::index", [[2, 3], [[], [1]]], ["float", "TensorList"]),
        ("long", "aten::cat", [[], []], ["TensorList", "Scalar"]),
        ("long", "aten::detach", [], []),
    ],
)
def test_unusual_tensors(scene, kind, name, sizes, types):
    seen = [(op.name, *shapes_of(op)) for op in ops_in(scene("unusual"), kind)]
    assert (name, sizes, types) in seen


def test_what_does_not_fit_is_counted_and_tracing_is_undisturbed(played, scene):
    assert scene("unusual").lost["text_cut"] >= 2 and played.values["guards"] == 0
    assert [line for line in played.warnings if "stacks are not sampled" not in line] == []


def test_both_are_off_by_default(scene):
    dump = scene("plain")
    assert {str(op.args) for op in dump.select("op")} == {"{}"}
    assert dump.header["sources"]["torch"] == "on"


def test_the_gpu_allocators_reports_become_counters(played, scene):
    if "gpu" not in played.values:
        pytest.skip("this torch is not built for CUDA")
    dump = scene("gpu")

    def steps(name):
        return list(dict.fromkeys(e.args["value"] for e in dump.select("counter", f"GPU 3 {name}")))

    assert steps("allocated_bytes") == [512, 9 << 20, 1 << 20]
    assert steps("reserved_bytes") == [1 << 20, 2 << 20, 20 << 20]
    assert steps("alloc_retries") == [0, 1]
    assert [op.args for op in dump.select("op", "double::allocate")] == [
        {"allocated_bytes": 512},
        {"allocated_bytes": 8 << 20},
        {"freed_bytes": 8 << 20},
    ]
    assert played.values["asked"] == [[3, "MainThread"]] * 2 and not played.values["initialised"]


def test_the_flags_need_no_value(box):
    show = "echo $CONTPROF_SHAPES $CONTPROF_GC $CONTPROF_MEMORY_BY_OP"
    result = box.contprof(
        "run", "--shapes", "--gc", "off", "--memory-by-op", "--", "sh", "-c", show
    )
    assert result.stdout == "on off on\n"
