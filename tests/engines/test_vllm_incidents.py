"""What the plugin makes of incidents in a real vLLM, with no injected sleep."""

import contextlib
import json
import time

import pytest
from engines import scenarios
from engines.scenarios import assert_leads_with

from support import engines
from support.child import wait_for

SMALL = ("--max-model-len", 1024, "--max-num-seqs", 4)
SMALL += ("--num-gpu-blocks-override", 11, "--block-size", 128)
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
WANTED = {
    "prefill": ("prefill", "prefill of cmpl-long-0 (880 tokens), in step", "--long-prefill"),
    "burst": ("queue", "4 of 4 sequences were running, and 8 were waiting", "--max-num-seqs"),
    "preempt": ("preempted", "the KV cache was full"),
    "tokenise": ("python", "tokenising its prompt in", "_encode_plus"),
    "grammar": ("python", "compiling its grammar in GrammarCompiler.compile_json_schema"),
}


@contextlib.contextmanager
def serving(box, *arguments):
    env = scenarios.LIMITS | {"VLLM_SERVER_DEV_MODE": 1, "CONTPROF_LABELS": "model=gpt2"}
    model = engines.real_distilgpt2()
    with engines.vllm_server(box, *SMALL, *arguments, model=model, env=env) as server:
        traffic = scenarios.Traffic(box, server.wait_until_up("/health", engines.START_UP_S))
        for number in range(12):
            assert traffic.ask(f"usual{number}").status == 200
        yield traffic
        assert "not recorded" not in server.output


@pytest.fixture(scope="module")
def traffic(module_box):
    with serving(module_box) as traffic:
        yield traffic


def test_a_pause_for_a_weight_update_breaks_no_rule(traffic):
    def pause():
        assert traffic.server.request("/pause?mode=keep", method="POST").status == 200
        time.sleep(9)
        assert traffic.server.request("/resume", method="POST").status == 200

    traffic.together((0, traffic.ask, "paused", 12, 60), (0.3, pause))
    time.sleep(2)
    assert traffic.box.dumps() == []


@pytest.mark.parametrize("name", WANTED)
@pytest.mark.parametrize("time", ["first", "second"])
def test_a_late_token_is_explained_in_the_engines_terms(traffic, name, time):
    incident = traffic.incident_of(getattr(scenarios, name))
    assert_leads_with(incident, *WANTED[name])
    assert incident["findings"][0]["ms"] > 0.7 * incident["extra_ms"]
    assert len(incident["files"]) == 3 and incident["labels"] == {"model": "gpt2"}


@pytest.mark.parametrize(("title", "role"), [("EngineCore", "engine core"), ("Worker", "worker")])
@pytest.mark.parametrize("time", ["first", "second"])
def test_a_stopped_process_is_named_by_its_role(traffic, title, role, time):
    incident = traffic.incident_of(scenarios.stop, title)
    words = f"the {role} (pid {traffic.process(title).pid}) is stopped"
    assert_leads_with(incident, "stopped", words)


def test_each_incident_has_one_line_and_one_count(traffic):
    incidents = traffic.box.incidents()
    assert len({traffic.box.read(path).trigger["incident"] for path in traffic.box.dumps()}) == len(
        incidents
    )
    assert all(traffic.server.output.count(f"incident {i['incident']} (") == 1 for i in incidents)
    counts = traffic.server.metrics()
    assert sum(counts[key] for key in counts if "contprof_incidents_total" in key) == len(incidents)


def test_a_request_is_found_by_the_id_or_the_trace_that_its_client_sent(traffic):
    def traced(traffic):
        headers = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
        ask = (0, lambda: traffic.ask("mine", 12, 60, headers=headers))
        traffic.together(ask, (0.5, traffic.ask, "long", 880, 1))

    assert TRACE in traffic.incident_of(traced)["traceparent"]
    for name in ("mine", TRACE):
        said = traffic.box.fr_dump(traffic.box.dump_dir, "--explain", "--json", "--request", name)
        answer = json.loads(said.stdout)
        assert_leads_with(answer, "prefill", "cmpl-long-0")
        assert "cmpl-mine-0" in answer["summary"]
        assert {"prefill", "decode"} <= {part["phase"] for part in answer["life"]}


def test_a_killed_engine_is_dumped_at_once_with_the_others(traffic):
    pid = traffic.process("EngineCore").pid
    incident = traffic.incident_of(scenarios.kill, "EngineCore")
    assert_leads_with(incident, "killed", f"the engine core (pid {pid})")
    assert incident["verdict"] == "killed" and len(incident["files"]) == 3
    traffic.server.process.wait(status=None)
    wait_for(lambda: list(traffic.box.ring_dir.iterdir()) == [])


def test_a_stopped_rank_is_named_under_tensor_parallelism(box):
    with serving(box, "--tensor-parallel-size", 2) as traffic:
        for rank in (1, 0):
            incident = traffic.incident_of(scenarios.stop, f"Worker_TP{rank}")
            first = incident["findings"][0]
            assert (first["verdict"], first["rank"]) == ("stopped", rank), incident
        incident = traffic.incident_of(scenarios.kill, "EngineCore")
        assert incident["verdict"] == "killed" and len(incident["files"]) == 4, incident


def test_under_pipeline_parallelism_a_request_joins_once_and_a_prefill_is_named(box):
    worker = ("--worker-cls", "engines.pipeline.Worker")
    with serving(box, "--pipeline-parallel-size", 2, *worker) as traffic:
        incident = traffic.incident_of(scenarios.prefill)
        assert_leads_with(incident, "prefill", "cmpl-long-0")
        marks = [mark for path in incident["files"] for mark in box.read(path).select("mark")]
        assert sum(m.name == "joined_batch" and "victim" in m.args["id"] for m in marks) == 1


def test_one_stopped_engine_is_not_hidden_by_the_other(box):
    parallel = ("--data-parallel-size", 2, "--api-server-count", 1)
    with serving(box, *parallel, "--data-parallel-address", "127.0.0.1") as traffic:

        def on(rank, tokens):
            traffic.ask(f"on{rank}", 12, tokens, headers={"X_data_parallel_rank": str(rank)})

        def stop_one(traffic):
            engine = traffic.process("EngineCore_DP1")
            traffic.together(
                (0, on, 0, 600), (0, on, 1, 100), (1, engine.suspend), (14, engine.resume)
            )

        on(0, 8), on(1, 8)
        pid = traffic.process("EngineCore_DP1").pid
        assert_leads_with(traffic.incident_of(stop_one), "stopped", f"(pid {pid}) is stopped")
