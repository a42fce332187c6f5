"""torch.compile and DataLoader, in one process, since importing dynamo is slow."""

import sys
from pathlib import Path

from support.chrome_trace import assert_strictly_nested
from support.dump_file import UNFINISHED

PROGRAM = """
    import dataclasses, logging, traceback, warnings
    contprof.start()
    import torch

    torch.set_num_threads(1)
    report(imported_dynamo="torch._dynamo" in sys.modules)

    def scene(play):
        contprof.start()
        play()
        report(**{play.__name__: contprof.dump()})
        contprof.stop()

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            time.sleep(0.03)
            return index

    @scene
    def loaders():
        worker = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
        for options in {}, worker:
            loader = torch.utils.data.DataLoader(Slow(), **options)
            for _ in range(2):
                with contprof.span("epoch"):
                    assert [batch.item() for batch in loader] == [0, 1, 2]

    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    class Broken(torch.utils.data.IterableDataset):
        def __iter__(self):
            raise Frozen

    try:
        iter(torch.utils.data.DataLoader(Broken()))
    except Exception as error:
        report(loader_raised=type(error).__name__)

    def scale(x, prompt):
        return x.sin() * len(prompt)

    report(line=scale.__code__.co_firstlineno, file=__file__)

    def provoke():
        # All that the user can see of three compilations and a refused one.
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        lines = []
        handler = logging.Handler()
        handler.emit = lambda record: lines.append(record.getMessage())
        torch._logging.set_logs(recompiles=True, graph_breaks=True)
        loggers = [logging.getLogger(name) for name in ("torch._dynamo", "torch")]
        [logger.addHandler(handler) for logger in loggers]
        compiled = torch.compile(scale, backend="eager", dynamic=False, fullgraph=True)
        for size, prompt in (2, "secret"), (2, "secret"), (3, "secret"), (3, "other secret"):
            with contprof.span("request"):
                compiled(torch.ones(size), prompt)
        try:
            with torch._dynamo.config.patch(error_on_recompile=True):
                compiled(torch.ones(4), "secret")
        except Exception as error:
            lines += [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        [logger.removeHandler(handler) for logger in loggers]
        torch._logging.set_logs()
        return [lines, dict(torch._dynamo.utils.counters["stats"])]

    import torch._dynamo

    kept = contprof.span("kept")

    class Layer(torch.nn.Module):
        @contprof.span("method")
        def forward(self, x):
            return x.sin()

    layer = Layer()

    def annotated(x):
        @contprof.span
        def inner(x):
            return x.cos()

        with contprof.span("made", rows=x.shape[0]) as made, kept:
            made.annotate(done=True)
            contprof.mark("mark")
            contprof.counter("counter", 1)
            contprof.observe("observation", ms=1)
            contprof.step()
            return inner(layer(x))

    def compile_whole():
        torch._dynamo.reset()
        graphs = []
        backend = lambda graph, _: graphs.append(graph) or graph.forward
        compiled, x = torch.compile(annotated, backend=backend, fullgraph=True), torch.ones(2)
        return [all(torch.equal(compiled(x), x.sin().cos()) for _ in range(2)), len(graphs)]

    @scene
    def whole_then_broken():
        report(whole=compile_whole())
        torch._dynamo.reset()
        torch.compile(annotated, backend="eager")(torch.ones(2))

    @scene
    def recompiles():
        report(seen=provoke())

    @scene
    def unfinished():
        def backend(graph, inputs):
            report(during=contprof.dump())
            return graph.forward

        source = "def far(x): return x.cos()"
        exec(compile(source, "/deep" * 100 + "/model.py", "exec"), scope := {})
        compiled = torch.compile(scope["far"], backend=backend, dynamic=False)
        compiled(torch.ones(2))
        compiled(torch.ones(3))

    @scene
    def backward():
        def loss(x):
            return x.sin().sum()

        compiled = torch.compile(loss, backend="aot_eager", dynamic=False)
        for _ in range(2):
            result = compiled(torch.ones(2, requires_grad=True))
            with contprof.span("backward"):
                result.backward()

    @scene
    def whole_epoch():
        def epoch(loader, weight):
            batch = next(iter(loader))
            (weight * batch).sum().backward()
            return weight.grad.neg()

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            compiled = torch.compile(epoch, backend="aot_eager")
            compiled(torch.utils.data.DataLoader([1.0]), torch.ones(2, requires_grad=True))
            torch.compile(torch.nn.ReLU(), backend="eager")(torch.ones(2))
        report(warned=[str(warning.message) for warning in caught])

    @scene
    def failing():
        try:
            torch.compile(lambda x: x + 1, backend=lambda *_: 1 / 0)(torch.ones(2))
        except Exception as error:
            report(failure=type(error).__name__)

    # torch as it is without the recorder.
    dynamo = vars(torch._dynamo.convert_frame)
    dynamo |= {name: f.__wrapped__ for name, f in dynamo.items() if "__contprof__" in dir(f)}
    report(seen_without=provoke())
"""


def within(inner, outer):
    return outer.start_ns <= inner.start_ns and inner.end_ns <= outer.end_ns


def test_compilations_have_their_function_and_reason(played, module_box, scene):
    dump = scene("recompiles")
    first, resized, reworded, _refused = events = dump.select("compile")
    place = {"function": "scale", "file": played.values["file"], "line": played.values["line"]}
    assert (first.name, first.args) == ("compile", place)
    assert (resized.name, reworded.name) == ("recompile", "recompile")
    assert "size mismatch at index 0. expected 2, actual 3" in resized.args["reason"]
    assert "prompt" in reworded.args["reason"] and place.items() <= reworded.args.items()
    assert "secret" not in str(dump.events)
    counts = [sum(within(event, span) for event in events) for span in dump.select("span")]
    assert counts == [1, 0, 1, 1] and {(e.tid, e.flags) for e in events} == {(played.pid, 0)}
    assert_strictly_nested(module_box.chrome(played.values["recompiles"]))


def test_the_user_sees_no_difference(played):
    lines, statistics = played.values["seen"]
    assert sum("Recompiling function scale" in line for line in lines) >= 2
    if sys.version_info < (3, 11):  # where a frame that re-raises cannot be taken out
        lines = [line for line in lines if not line.endswith("contprof/_compiles.py")]
    assert [lines, statistics] == played.values["seen_without"]
    assert statistics["unique_graphs"] == 3 and not played.values["imported_dynamo"]
    assert played.values["loader_raised"] == "Frozen"


def test_events_are_left_out_of_a_whole_graph_and_of_no_other(played, scene):
    assert played.values["whole"] == [True, 1]
    dump = scene("whole_then_broken")
    spans = sorted(span.name.rpartition(".")[2] for span in dump.select("span"))
    assert spans == ["inner", "kept", "made", "method"] and len(dump.select("mark")) == 1
    (said,) = (line for line in played.warnings if "stacks are not sampled" not in line)
    assert "fullgraph=True" in said


def test_a_whole_graph_also_compiles_with_the_recorder_disabled(played, box):
    result = box.run(
        """
        import torch
        double = torch.compile(contprof.span("a")(lambda x: 2 * x), backend="eager", fullgraph=True)
        report(result=double(torch.ones(1)).item())
        """,
        env={"CONTPROF_DISABLE": "1"},
        timeout_s=600,
    )
    assert (result.values["result"], result.said) == (2, [])


def test_a_compilation_under_way_has_its_reason_however_long_its_path(scene):
    _, event = scene("during").select("compile")
    assert (event.name, event.flags, event.args["function"]) == ("recompile", UNFINISHED, "far")
    assert event.args["file"].endswith("/deep/model.py") and "size mismatch" in event.args["reason"]


def test_a_backward_pass_that_is_compiled_late_is_recorded(scene):
    dump = scene("backward")
    forward, backward = dump.select("compile")
    assert backward.args == forward.args | {"phase": "backward"}
    assert within(backward, dump.select("span")[0])


def test_dynamo_passes_over_our_hooks_and_functions_keep_their_names(played, scene):
    places = {(e.args["function"], e.args["file"]) for e in scene("whole_epoch").select("compile")}
    assert {function for function, file in places if file == played.values["file"]} == {"epoch"}
    assert any(function == "forward" and "activation.py" in file for function, file in places)
    assert not any(Path(file).parent.name == "contprof" for _, file in places)
    assert not any("contprof" in warning for warning in played.values["warned"])


def test_a_failed_compilation_ends(played, scene):
    assert played.values["failure"] == "BackendCompilerFailed"
    assert [event.flags for event in scene("failing").select("compile")] == [0]


def test_all_of_the_wait_for_a_loader_is_recorded(scene):
    dump = scene("loaders")
    kinds = ["_SingleProcessDataLoaderIter"] * 2 + ["_MultiProcessingDataLoaderIter"] * 2
    for epoch, kind in zip(dump.select("span", "epoch"), kinds, strict=True):
        waits = [event for event in dump.select("annotation") if within(event, epoch)]
        names = [wait.name.removeprefix("enumerate(DataLoader)#") for wait in waits]
        assert names == ["DataLoader.__iter__"] + [f"{kind}.__next__"] * 4
        assert {wait.lane for wait in waits} == {"overview"}
