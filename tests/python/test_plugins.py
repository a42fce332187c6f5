"""What the plugins do whatever the engine. tests/engines runs them in the real ones."""

import itertools
import random
import sys
import textwrap

import pytest

# Only as much of vLLM as the front end's hooks touch. The engine's modules are missing.
OUTPUT_PROCESSOR = """
    class OutputProcessor:
        def __init__(self):
            self.request_states = {}

        def add_request(self, request):
            self.request_states[request.request_id] = request
            return "added"

        def process_outputs(self, outputs):
            return "processed"

        def abort_requests(self, ids):
            return ids

        def update_scheduler_stats(self, stats): ...
        def propagate_error(self, error): ...
"""
LOAD = """
    from importlib.metadata import entry_points
    from types import SimpleNamespace
    import vllm.v1.utils
    from vllm.v1.engine.output_processor import OutputProcessor

    original = OutputProcessor.add_request
    entry_points(group="vllm.general_plugins")["contprof"].load()()
    report(hooked=OutputProcessor.add_request is not original, rings=os.listdir("rings"))
    processor = OutputProcessor()
    report(running=contprof.stats()["running"])

    def add(key):
        return processor.add_request(SimpleNamespace(request_id=key, arrival_time=time.time()))

    def emit(*keys, finish=None):
        facts = {"new_token_ids": [1], "events": None, "finish_reason": finish}
        return processor.process_outputs([SimpleNamespace(request_id=k, **facts) for k in keys])

    add("warm-up")
    emit("warm-up", finish="stop")
"""
UNSET = dict.fromkeys(
    ("CONTPROF_DUMP_DIR", "CONTPROF_RING_DIR", "CONTPROF_BUFFER", "CONTPROF_EXPLAIN")
)
KUBERNETES = {
    "CONTPROF_SERVICE_HOST": "127.0.0.1",
    "CONTPROF_SERVICE_PORT_HTTP": 80,
    "CONTPROF_PORT": "tcp://127.0.0.1:80",
    "CONTPROF_PORT_80_TCP_ADDR": "127.0.0.1",
    "CONTPROF_UI_SERVICE_PORT": 80,
}


@pytest.fixture
def run(box):
    package = box.folder / "vllm" / "v1" / "engine"
    package.mkdir(parents=True)
    (package / "output_processor.py").write_text(textwrap.dedent(OUTPUT_PROCESSOR))
    killer = "import os\ndef kill_process_tree(pid): os.kill(pid, 9)"
    (box.folder / "vllm" / "utils").mkdir()
    (box.folder / "vllm" / "utils" / "system_utils.py").write_text(killer)
    (package.parent / "utils.py").write_text("from vllm.utils.system_utils import *")

    def run(code="", before="", **env):
        return box.run("".join(map(textwrap.dedent, (before, LOAD, code))), env=env)

    return run


@pytest.mark.parametrize(
    "env",
    [
        UNSET | KUBERNETES | {"CONTPROF_JOB": "x", "CONTPROF_DISABLE": 0, "CONTPROF_ITL_MS": ""},
        {"CONTPROF_TTFT_MS": 1, "CONTPROF_DISABLE": 1},
    ],
)
def test_plugins_do_nothing_unless_asked(run, env):
    result = run("entry_points(group='sglang.srt.plugins')['contprof'].load()()", **env)
    assert result.values == {"hooked": False, "rings": [], "running": False}
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("name", "value", "mend"),
    [("CONTPROF_TTFT_MS", "soon", "milliseconds"), ("CONTPROF_TTFT", 5, "CONTPROF_TTFT_MS")],
)
def test_a_wrong_setting_is_said_and_stops_nothing(run, name, value, mend):
    result = run(**{name: value})
    (line,) = result.said
    assert name in line and mend in line and not result.values["running"]


FORK = "\nif pid := os.fork(): sys.exit(os.waitpid(pid, 0)[1])"
CTL = "contprof.start(); os.system(f'contprof ctl --pid {os.getpid()} set max_overhead=off')"


@pytest.mark.parametrize(
    ("before", "variable", "budget"),
    [
        ("", None, 2),
        ("", "5", 5),
        ("", "off", None),
        ("contprof.start()" + FORK, None, 2),
        ("contprof.start(max_overhead=5)" + FORK, None, 5),
        ("contprof.start(); contprof.start(max_overhead=None)", None, None),
        (CTL, None, None),
    ],
)
def test_the_budget_is_2_percent_unless_chosen(run, before, variable, budget):
    told = run("report(told=contprof.stats()['overhead'])", before, CONTPROF_MAX_OVERHEAD=variable)
    assert (told.values["told"] or {}).get("budget_percent") == budget


@pytest.mark.parametrize(("flags", "budget"), [([], 2), (["--max-overhead", "off"], None)])
def test_under_contprof_run_the_defaults_come_without_a_restart(run, box, flags, budget):
    tail = "report(told=contprof.stats()['overhead']); contprof.dump()"
    script = box.script("contprof.mark('early')" + textwrap.dedent(LOAD) + tail)
    result = box.contprof("run", *flags, "--", sys.executable, script)
    assert (result.values["told"] or {}).get("budget_percent") == budget
    assert box.read().select("mark", "early")


def test_loading_takes_no_ring_and_what_is_missing_is_said_once(run):
    result = run("entry_points(group='vllm.general_plugins')['contprof'].load()()")
    assert result.values == {"hooked": True, "rings": [], "running": True}
    assert [line.split(" are ")[0] for line in result.said] == [
        "contprof: vLLM's engine steps",
        "contprof: vLLM's workers",
    ]


def test_a_hook_that_fails_raises_nothing_and_leaves_no_span_open(run, box):
    result = run("""
        add("a"), emit("a")
        changed = [SimpleNamespace(request_id="a", text="secret")]
        report(results=[processor.process_outputs(changed) for _ in range(2)] + [add("b")])
        contprof.dump()
    """)
    assert result.values["results"] == ["processed", "processed", "added"]
    (line,) = [line for line in result.said if "requests" in line]
    assert "new_token_ids" in line and not any(e.flags & 1 for e in box.read().select("span"))


def test_a_gap_between_tokens_is_caught_while_it_lasts_and_idling_is_not(run, box):
    run(
        """
        time.sleep(0.7)
        add("a"), emit("a")
        time.sleep(0.7)
        report(emitted=emit("a", finish="stop"))
        wait_for_dumps(1)
        """,
        CONTPROF_ITL_MS=500,
        CONTPROF_AFTER_S=0,
    )
    subject = box.summary()["trigger"]["subject"]
    assert subject["name"] == "itl" and "id=a" in subject["args"]


def test_a_request_that_is_left_out_of_batches_has_its_own_gap(run, box):
    run("""
        add("a"), add("b"), emit("a", "b")
        for _ in range(3):
            time.sleep(0.02)
            emit("a")
        emit("a", "b")
        contprof.dump()
    """)
    (gap,) = box.read().select("observation", "itl")
    assert gap.args == {"id": "b"} and gap.end_ns - gap.start_ns >= 59e6


def test_a_queue_behind_a_working_engine_is_no_stall_but_a_stuck_engine_is(run, box):
    run(
        """
        import asyncio

        async def main():
            async def client(key):
                add(key)
                await asyncio.Event().wait()

            clients = [asyncio.create_task(client(key)) for key in ("running", "queued")]
            for _ in range(30):
                await asyncio.sleep(0.05)
                emit("running")
            contprof.mark("stuck")
            while not contprof.stats()["dumps"]["written"]:
                await asyncio.sleep(0.05)

        asyncio.run(main())
        """,
        CONTPROF_STALL_S=1,
        CONTPROF_AFTER_S=0,
    )
    dump = box.read()
    assert dump.trigger["kind"] == "stall"
    assert dump.trigger["time_ns"] > dump.select("mark", "stuck")[0].start_ns


@pytest.mark.parametrize(
    ("here", "there", "kept"),
    [
        ("", "", 0),
        ("add('a'); time.sleep(2.2)", "", 1),
        ("time.sleep(2.2)", "step = contprof.span('engine_step').__enter__()", 1),
    ],
)
def test_a_killed_engine_is_kept_only_if_it_was_stuck(run, box, here, there, kept):
    run(f"""
        import subprocess

        code = "import contprof, time; contprof.start()\\n{there}\\n"
        code += "print(flush=True); time.sleep(600)"
        engine = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
        engine.stdout.readline()
        {here}
        vllm.v1.utils.kill_process_tree(engine.pid)
        engine.wait()
    """)
    recovered = [path for path in box.dumps() if box.read(path).trigger["recovered"]]
    assert len([*box.ring_dir.iterdir(), *recovered]) == kept


ENGINE = """
    import subprocess

    code = "import contprof, time; from contprof._native import *\\n"
    code += "contprof.start(); print(flush=True)"
    engine = subprocess.Popen([sys.executable, "-c", f"{code}\\n{WORK}"], stdout=subprocess.PIPE)
    engine.stdout.readline()
"""


@pytest.mark.parametrize(
    ("work", "dumps"),
    [
        ("for _ in range(50): count_engine_step(); time.sleep(0.1)", False),
        ("set_engine_paused(True); time.sleep(5)", False),
        ("set_engine_paused(True); set_engine_paused(False); time.sleep(5)", True),
    ],
)
def test_an_engine_that_works_or_is_paused_without_a_word_stalls_no_request(run, box, work, dumps):
    code = f"\n    WORK = {work!r}{ENGINE}    add('a'); time.sleep(4); emit('a', finish='stop')"
    run(code + "; engine.wait()", CONTPROF_STALL_S=2.5)
    assert bool(box.dumps()) == dumps


def test_an_engine_that_is_silent_is_not_hidden_by_one_that_works(box):
    box.run("""
        from contprof._serving.generations import Generations

        contprof.start(itl_ms=500, after_s=0)
        generations = Generations(60)
        for engine, key in enumerate("ab"):
            generations.begin(key, key, 0, streams=True)
            generations.got_outputs([key], engine), generations.carry_on()
        for _ in range(14):
            time.sleep(0.05), generations.got_outputs("a", 0), generations.carry_on()
        generations.end_all("abort")
    """)
    assert "id=b" in box.summary()["trigger"]["subject"]["args"]


def test_under_pipeline_parallelism_a_request_joins_and_leaves_once(box):
    box.run("""
        from contprof._serving.batches import Batch

        contprof.start()
        batch = Batch(2)
        for step, ids in enumerate(["ab", "c"] * 5 + ["a", "c", "a", "", "a"]):
            batch.is_now(dict.fromkeys(ids).keys(), step)
        batch.drop("a"), contprof.dump()
    """)
    dump = box.read()
    stays = [tuple(mark.args.values()) for mark in dump.select("mark", "left_batch")]
    assert stays == [("b", 0, 8), ("c", 1, 11), ("a", 0, 14)]
    assert len(dump.select("mark", "joined_batch")) == 3


def test_a_huge_offline_batch_loses_nothing(run, box):
    run("""
        keys = [str(number) for number in range(5000)]
        for key in keys:
            add(key)
        emit(*keys, finish="length")
        contprof.dump()
    """)
    dump = box.read()
    ids = {e.args["id"] for e in dump.events if e.name == "request" and e.args["output_tokens"]}
    assert len(ids) == 5001 and dump.lost == {}


def test_marks_tell_exactly_which_steps_served_each_request(box):
    chance = random.Random(5)
    batches = [[f"r{n}" for n in range(12) if chance.random() < 0.8] for _ in range(60)] + [[]]
    box.run(f"""
        from contprof._serving.batches import Batch

        contprof.start()
        batch = Batch()
        for step, ids in enumerate({batches}):
            batch.is_now(dict.fromkeys(ids).keys(), step)
        contprof.dump()
    """)
    stays = [mark.args for mark in box.read().select("mark", "left_batch")]
    found = [(n, s["id"]) for s in stays for n in range(s["first_step"], s["last_step"] + 1)]
    served = (itertools.product([step], ids) for step, ids in enumerate(batches))
    assert sorted(found) == sorted(itertools.chain.from_iterable(served))
