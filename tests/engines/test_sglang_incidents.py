"""What the plugin makes of incidents in a real SGLang, with no injected sleep."""

import json
import time

import pytest
from engines import scenarios
from engines.scenarios import assert_leads_with

from support import engines


class Traffic(scenarios.Traffic):
    def ask(self, name, *arguments, **more):
        return super().ask(name, *arguments, rid=name, **more)


@pytest.fixture(scope="module")
def traffic(module_box):
    limits = ("--context-length", 1024, "--max-running-requests", 4, "--dtype", "float32")
    limits += ("--admin-api-key", "test")
    model = engines.real_distilgpt2()
    with engines.sglang_server(module_box, *limits, model=model, env=scenarios.LIMITS) as server:
        traffic = Traffic(module_box, server.wait_until_up("/health", engines.START_UP_S))
        for number in range(12):
            assert traffic.ask(f"usual{number}").status == 200
        yield traffic
        assert "not recorded" not in server.output


def test_a_pause_for_a_weight_update_breaks_no_rule(traffic):
    def command(path):
        reply = traffic.server.request(path, {"mode": "in_place"}, Authorization="Bearer test")
        assert reply.status == 200, reply

    def pause():
        command("/pause_generation"), time.sleep(9), command("/continue_generation")

    traffic.together((0, traffic.ask, "paused", 12, 60), (0.3, pause))
    time.sleep(2)
    assert traffic.box.dumps() == []


def test_a_long_prompt_is_named(traffic):
    incident = traffic.incident_of(scenarios.prefill)
    assert_leads_with(incident, "prefill", "long (880 tokens)", "--chunked-prefill-size")


def test_a_burst_is_queued(traffic):
    incident = traffic.incident_of(scenarios.burst)
    assert_leads_with(incident, "queue", "4 of 4 sequences", "--max-running-requests")


def test_a_grammar_is_named(traffic):
    def grammar(traffic):
        traffic.ask("schema", json_schema=json.dumps(scenarios.hard_schema()), ignore_eos=False)

    assert_leads_with(traffic.incident_of(grammar), "python", "compiling its grammar")


def test_a_stopped_scheduler_is_named(traffic):
    incident = traffic.incident_of(scenarios.stop, "scheduler")
    assert_leads_with(incident, "stopped", "the scheduler (pid")
