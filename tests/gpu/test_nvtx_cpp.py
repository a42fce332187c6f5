"""NVTX from C++, linked to the installed library or with that injected."""

import collections

import pytest
from gpu.nvtx_nvml_build import PREFIX, compile_cpp

from support.chrome_trace import assert_strictly_nested, slices
from support.dump_file import OVERLAPPING, UNFINISHED
from support.perfetto_import import Perfetto

NVTX_PATH, CUDA_PATH = "NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH"
NO_TOOL = -2  # what a push returns


@pytest.fixture(scope="session")
def library():
    (path,) = PREFIX.glob("lib*/**/libcontprof.so")
    return path


@pytest.fixture(scope="session")
def linked(tmp_path_factory, library):
    flags = [f"-I{PREFIX}/include", library, f"-Wl,-rpath,{library.parent}"]
    return compile_cpp("nvtx_program.cpp", tmp_path_factory.mktemp("nvtx") / "linked", *flags)


@pytest.fixture(scope="session")
def unmodified(tmp_path_factory):
    output = tmp_path_factory.mktemp("nvtx") / "unmodified"
    return compile_cpp("nvtx_program.cpp", output, "-DUNMODIFIED")


@pytest.fixture(scope="module")
def forms(module_box, linked):
    module_box.launch(linked, "forms").wait()
    return module_box


def test_every_form_of_range(forms):
    assert [(e.name, e.args, e.flags) for e in forms.read().select("nvtx")] == [
        ("ascii", {}, 0),
        ("wide 速 🚀", {}, 0),
        ("crosses", {"domain": "réseau"}, OVERLAPPING),
        ("ex", {"payload": -7}, 0),
        ("started", {}, OVERLAPPING),
        ("started wide", {}, OVERLAPPING),
        ("ex", {"payload": -7}, OVERLAPPING),
        ("ex", {"domain": "réseau", "payload": -7}, OVERLAPPING),
        ("left by its thread", {}, UNFINISHED | OVERLAPPING),
        ("still open", {}, UNFINISHED),
    ]


def test_range_belongs_to_the_thread_that_started_it(forms):
    tids = {event.name: event.tid for event in forms.read().select("nvtx")}
    assert tids["started"] == tids["ascii"] != tids["left by its thread"]


def test_every_form_of_mark(forms):
    dump = forms.read()
    assert [(e.name, e.args) for e in dump.select("mark")] == [
        ("ascii", {}),
        ("wide", {}),
        ("ex", {"payload": -7}),
        ("registered", {"domain": "réseau"}),
        ("registered wide", {}),
        ("(unnamed)", {}),
        ("(unnamed)", {}),
        ("x" * 255, {}),
    ]
    assert dump.lost == {"text_cut": 1}


def test_chrome_trace_imports_cleanly(forms):
    trace = forms.chrome()
    assert_strictly_nested(trace)
    assert len(slices(trace, "nvtx")) == 10
    with Perfetto(forms.chrome_file()) as perfetto:
        assert perfetto.problems() == []
        assert len(perfetto.query("select name from slice where category = 'nvtx'")) == 10


def test_handles_and_levels_outlast_restart_and_fork(box, linked, library):
    box.launch(linked, "lifecycle", env={NVTX_PATH: library}).wait()
    dumps = [dump for dump in map(box.read, box.dumps()) if dump.trigger["kind"] != "peer"]
    assert sorted(len(dump.select("nvtx")) for dump in dumps) == [1, 1, 2]
    for dump in dumps:
        events = dump.select("nvtx") + dump.select("mark", "early text")
        assert {(e.name, e.args["domain"], e.flags) for e in events} == {
            ("recorded", "early domain", 0),
            ("early text", "early domain", 0),
        }


def test_ever_new_strings_and_domains_take_no_more_memory(box, linked):
    assert box.launch(linked, "strings").wait().values["growth_kib"] < 2048
    dump = box.read()
    names = collections.Counter(event.name for event in dump.select("mark"))
    assert names == {"in use": 1000, "constant": 1, "(forgotten name)": 1, "late": 1}
    assert dump.select("mark", "late")[0].args == {"domain": "late domain"}
    assert dump.lost == {"text_cut": 1}


def test_ranges_that_never_end_give_way_and_are_counted(box, linked):
    assert box.launch(linked, "leaks").wait().values["growth_kib"] < 2048
    dump = box.read()
    for name in ("outermost", "late start", "late push"):
        assert [event.flags & UNFINISHED for event in dump.select("nvtx", name)] == [0]
    leaked = dump.select("nvtx", "never popped") + dump.select("nvtx", "never ended")
    assert len(leaked) == 10_000
    (outermost,) = dump.select("nvtx", "outermost")
    given_up = [e for e in leaked if e.flags & UNFINISHED and e.end_ns < outermost.end_ns]
    assert dump.lost == {"too_many_open": len(given_up)}
    assert len(given_up) > 9000
    assert len(dump.select("nvtx", "left by its thread")) == 10_000
    assert_strictly_nested(box.chrome())


def test_calls_with_structured_payloads_pair_with_plain_ones(box, linked):
    box.launch(linked, "payloads").wait()
    ranges = [(e.name, e.flags & UNFINISHED) for e in box.read().select("nvtx")]
    assert ranges == [("plain", 0), ("plain", 0), ("outer", UNFINISHED), ("(unnamed)", 0)]


def test_threads_never_get_each_others_names(box, linked):
    box.launch(linked, "threads").wait()
    dump = box.read()
    ranges = dump.select("nvtx")
    assert sorted(event.args["payload"] for event in ranges) == list(range(40_000))
    # A thread can be descheduled for so long that its string is forgotten.
    wrong = [event.name for event in ranges if event.name != str(event.args["payload"])]
    assert wrong == ["(forgotten name)"] * dump.lost.get("text_cut", 0)
    assert len(wrong) < 100


RULE = {"CONTPROF_LATENCY_MS": 20, "CONTPROF_SPAN": "slow"}


def test_first_nvtx_call_starts_an_injected_recorder(box, unmodified, library):
    env = RULE | {NVTX_PATH: library, CUDA_PATH: library}
    assert box.launch(unmodified, "unmodified", env=env).wait().warnings == []
    dump = box.read()
    assert dump.trigger["kind"] == "latency"
    assert [event.name for event in dump.select("nvtx")] == ["slow"]


@pytest.mark.parametrize(
    ("env", "level"),
    [({CUDA_PATH: None}, 0), ({CUDA_PATH: "libother.so"}, 0), ({"CONTPROF_DISABLE": 1}, NO_TOOL)],
    ids=["nvtx path alone", "another cuda tool", "disabled"],
)
def test_nothing_starts_unasked(box, unmodified, library, env, level):
    env = RULE | {NVTX_PATH: library, CUDA_PATH: library} | env
    result = box.launch(unmodified, "unmodified", env=env).wait()
    assert (result.values, result.stderr, box.dumps()) == ({"level": level}, "", [])


def test_wrong_option_does_not_stop_an_injected_program(box, unmodified, library):
    env = {NVTX_PATH: library, CUDA_PATH: library, "CONTPROF_BUFFER": "plenty"}
    (warning,) = box.launch(unmodified, "unmodified", env=env).wait().warnings
    assert "not recorded" in warning
    assert "CONTPROF_BUFFER" in warning


def test_children_of_a_recorded_python(box, unmodified, linked):
    result = box.run(
        """
        import subprocess
        contprof.start()
        subprocess.run([sys.argv[1], "unmodified"], check=True)
        subprocess.run([sys.argv[2], "forms"], check=True)
        """,
        unmodified,
        linked,
    )
    assert (result.values, result.warnings) == ({"level": NO_TOOL}, [])
    ranges = {dump.trigger["kind"]: len(dump.select("nvtx")) for dump in map(box.read, box.dumps())}
    assert ranges == {"call": 10, "peer": 0}
