"""Importing torch is slow, so one process plays many scenes and leaves a dump of each."""

import collections
import importlib.util
import os
from pathlib import Path

import pytest

from support.chrome_trace import assert_strictly_nested, nest, parse_trace, slices
from support.dump_file import OVERLAPPING, UNFINISHED

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is missing")

TRAINING = """
    import torch
    from torch.profiler import ProfilerActivity, profile, record_function

    torch.set_num_threads(1)

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, gradient: gradient * 2)

    # Named like torch's own ops, but their names are freed, and take turns at one address.
    copy = {"forward": staticmethod(lambda context, x: x)}
    lookalikes = [type(f"aten::a_long_name_{n}", (torch.autograd.Function,), copy) for n in "abc"]

    def train():
        for function in 5 * lookalikes:
            function.apply(torch.ones(1))
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Embedding(10, 8),
            torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            torch.nn.Conv1d(4, 4, 3),
            torch.nn.Flatten(),
        )
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            with record_function("forward"):
                output = Double.apply(model(torch.randint(10, (2, 4))))
                with record_function("loss"):
                    loss = torch.nn.functional.cross_entropy(output, torch.tensor([1, 2]))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    def profiled(name):
        with profile(activities=[ProfilerActivity.CPU]) as profiler:
            with record_function("compared"):
                loss = train()
        profiler.export_chrome_trace(name)
        return loss
"""

SCENES = """
    def scene(play):
        contprof.start()
        play()
        report(**{play.__name__: contprof.dump()})
        contprof.stop()

    def on_threads(*works):
        threads = [threading.Thread(target=work) for work in works]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    os.register_at_fork(after_in_child=lambda: open(f"{os.getpid()}.forked", "w").close())
    x = torch.ones(2)
    weight = torch.ones(2, requires_grad=True)
    losses = [train(), profiled("profiler alone.json")]  # the first fills torch's caches

    @scene
    def alone():
        with record_function("compared"):
            losses.append(train())

    @scene
    def beside():
        losses.append(profiled("profiler beside.json"))
        report(losses=losses)

    @scene
    def threads():
        on_threads(*[lambda: [x.sin() for _ in range(100)]] * 4)

    @scene
    def explicit_steps():
        optimizer = torch.optim.SGD([weight], lr=1)
        for _ in range(3):
            optimizer.step()
            contprof.step()
            optimizer.step()

    @scene
    def wrapped_optimizer():
        inner = torch.optim.SGD([weight], lr=1)

        class Wrapper(torch.optim.Optimizer):
            def step(self):
                inner.step()

        optimizer = Wrapper([weight], {})
        for _ in range(3):
            optimizer.step()

    @scene
    def handed_over():
        scope = record_function("handed over")
        scope.__enter__()
        with record_function("local"):
            on_threads(lambda: scope.__exit__(None, None, None))
        x.cos()

    @scene
    def restarted():
        with record_function("across stop"):
            contprof.stop()
            with record_function("across start"):
                x.sin()
                contprof.start()
            current = record_function("current")
            current.__enter__()
        x.cos()
        current.__exit__(None, None, None)

    @scene
    def failing_op():
        try:
            torch.mm(x, x)
        except RuntimeError:
            x.cos()

    @scene
    def loader():
        class Squares(torch.utils.data.Dataset):
            def __len__(self):
                return 8

            def __getitem__(self, index):
                with contprof.span("in worker"):
                    return torch.tensor(index).square()

        batches = torch.utils.data.DataLoader(
            Squares(), batch_size=4, num_workers=2, multiprocessing_context="fork"
        )
        report(batches=[batch.tolist() for _ in range(2) for batch in batches])
        report(rings=os.listdir("rings"))
        x.cos()

    @scene
    def compiled():
        @torch.compile(backend="eager")
        def function(x):
            y = x.sin()
            with contprof.span("inside", id=1):
                contprof.mark("inside")
                return y.cos()

        @torch.compile(backend="eager")
        @contprof.span("around")
        def decorated(x):
            return x.sin().cos()

        results = [work(x) for work in (function, decorated) for _ in range(3)]
        report(compiled_is_right=[torch.equal(result, x.sin().cos()) for result in results])

    @scene
    def forking():
        for mode in ("auto", "off"):
            if (child := os.fork()) == 0:
                contprof.start(torch=mode)
                x.cos()
                report(**{f"child {mode}": contprof.dump()})
                contprof.stop()
                os._exit(0)
            os.waitpid(child, 0)
"""


@pytest.fixture(scope="module")
def played(module_box):
    if not importlib.util.find_spec("torch"):
        pytest.skip("torch is missing")
    result = module_box.run(TRAINING + SCENES, timeout_s=300)
    # LLVM's OpenMP, which conda's torch uses, leaves a file behind each forked child.
    for child in module_box.folder.glob("*.forked"):
        Path(f"/dev/shm/__KMP_REGISTERED_LIB_{child.stem}_{os.getuid()}").unlink(missing_ok=True)
    return result


def torch_warnings(result):
    """These tests also run on interpreters that the sampler refuses."""
    return [line for line in result.warnings if "stacks are not sampled" not in line]


def call_paths(trace):
    """How often each op ran under each chain of callers."""
    paths = collections.Counter()
    for path in nest(slices(trace, "cpu_op", "user_annotation")):
        if path[0].name == "compared":
            paths[tuple((piece.category, piece.name) for piece in path)] += 1
    return paths


@pytest.mark.parametrize("run", ["alone", "beside"])
def test_names_counts_and_nesting_equal_the_profilers(played, module_box, run):
    ours = module_box.chrome(played.values[run])
    theirs = parse_trace((module_box.folder / f"profiler {run}.json").read_bytes())
    assert_strictly_nested(ours)
    expected = call_paths(theirs)
    assert call_paths(ours) == expected
    names = {path[-1][1] for path in expected}
    assert {"aten::addmm", "AddmmBackward0", "DoubleBackward", "loss"} <= names


def test_recording_changes_no_result_and_says_nothing(played):
    assert len(set(played.values["losses"])) == 1
    assert torch_warnings(played) == []


def test_ops_of_all_threads_are_recorded(scene):
    counts = collections.Counter(op.tid for op in scene("threads").select("op", "aten::sin"))
    assert list(counts.values()) == [100] * 4


@pytest.mark.parametrize(
    ("name", "optimizer_steps"), [("alone", 1), ("explicit_steps", 2), ("wrapped_optimizer", 2)]
)
def test_optimizer_steps_mark_iterations_unless_the_program_does(scene, name, optimizer_steps):
    dump = scene(name)
    steps = dump.select("step")
    assert [(s.number, s.flags & UNFINISHED) for s in steps] == [(0, 0), (1, 0), (2, UNFINISHED)]
    ends = [e.end_ns for e in dump.select("annotation") if e.name.startswith("Optimizer.step#")]
    for step in steps[:2]:
        assert sum(step.start_ns < end <= step.end_ns for end in ends) == optimizer_steps


def test_a_range_can_end_on_another_thread(played, module_box, scene):
    dump = scene("handed_over")
    handed, local = dump.select("annotation")
    assert (handed.name, handed.tid, handed.flags) == ("handed over", local.tid, OVERLAPPING)
    assert handed.start_ns < local.start_ns < handed.end_ns < local.end_ns
    assert_strictly_nested(module_box.chrome(played.values["handed_over"]))


def test_a_range_from_before_a_restart_ends_none_of_the_new_ones(scene):
    dump = scene("restarted")
    (current,), (op,) = dump.select("annotation"), dump.select("op")
    assert (current.name, op.name) == ("current", "aten::cos")
    assert current.end_ns >= op.end_ns and not current.flags & UNFINISHED


def test_an_op_that_raises_still_ends(scene):
    dump = scene("failing_op")
    assert [(op.name, op.flags) for op in dump.select("op")] == [("aten::mm", 0), ("aten::cos", 0)]


def test_forked_loader_workers_are_unharmed_and_leave_the_ring_alone(played, scene):
    assert played.values["batches"] == [[0, 1, 4, 9], [16, 25, 36, 49]] * 2
    assert len(played.values["rings"]) == 1
    names = {event.name for event in scene("loader").events}
    assert "aten::cos" in names and not names & {"in worker", "aten::square"}


def test_spans_work_in_compiled_code(played, scene):
    dump = scene("compiled")
    assert played.values["compiled_is_right"] == [True] * 6
    spans = [(span.name, span.flags & UNFINISHED) for span in dump.select("span")]
    assert spans == [("inside", 0)] * 3 + [("around", 0)] * 3
    assert len(dump.select("mark")) == 3


def test_a_forked_child_records_each_op_once_or_switches_ops_off(scene):
    assert [op.name for op in scene("child auto").select("op")] == ["aten::cos"]
    dump = scene("child off")
    assert (dump.select("op"), dump.header["sources"]["torch"]) == ([], "off: torch=off")


def test_torch_is_never_imported_for_the_program(box):
    result = box.run("""
        contprof.start(sample_hz=0)
        contprof.dump()
        report(imported="torch" in sys.modules, mapped="libtorch" in open("/proc/self/maps").read())
    """)
    assert (result.values, result.warnings) == ({"imported": False, "mapped": False}, [])
    assert box.read().header["sources"]["torch"] == "off: torch is not loaded"


@needs_torch
def test_torch_imported_after_start_is_recorded_up_to_a_busy_exit(box):
    result = box.run("""
        contprof.trigger_on(latency_ms=100, span="slow", after_s=3600)
        import torch

        def forever():
            while True:
                with contprof.span("background"):
                    time.sleep(0.001)

        threading.Thread(target=forever, daemon=True).start()
        with torch.profiler.record_function("slow"):
            torch.ones(2).sin()
            time.sleep(0.15)
        left_open = torch.profiler.record_function("left open").__enter__()
    """)
    dump = box.read()
    assert len(dump.select("op", "aten::sin")) == 1
    assert dump.trigger["subject"]["name"] == "slow"
    assert (torch_warnings(result), list(box.ring_dir.iterdir())) == ([], [])


@needs_torch
def test_an_unknown_version_is_recorded_only_if_it_passes_a_trial(box):
    broken = box.folder / "broken" / "torch.py"
    broken.parent.mkdir()
    broken.write_text("import os; os.abort()")
    result = box.run(
        """
        import sys, torch, contprof
        from support.child import report

        def attempt(name, version, **options):
            torch.__version__ = version
            contprof.start(**options)
            torch.ones(2).sin()
            report(**{name: contprof.dump()})
            contprof.stop()

        attempt("passed", "98.0")
        sys.path.insert(0, "broken")  # only the trial's process will import this one
        attempt("failed", "99.0")
        attempt("failed again", "99.0")
        attempt("trusted", "99.0", torch="trust")
        """,
        prelude=False,
    )
    ops = {
        name: len(box.read(path).select("op", "aten::sin")) for name, path in result.values.items()
    }
    assert ops == {"passed": 1, "failed": 0, "failed again": 0, "trusted": 1}
    (line,) = torch_warnings(result)
    assert "torch ops are not recorded" in line and "99.0" in line and "torch=trust" in line
    assert "trial failed" in box.summary(result.values["failed"])["sources"]["torch"]
