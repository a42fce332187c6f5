"""The plugin in a real SGLang, on the CPU."""

import json
import time

from support import engines, servers
from support.child import wait_for
from support.incidents import frames_during, instants, spans, wait_for_incident

HOOK = {"target_modules": ["transformer.ln_f"], "hook_factory": "engines.stall:forward_hook"}
LIMITS = {"CONTPROF_TTFT_MS": 4000, "CONTPROF_ITL_MS": 3000, "CONTPROF_STALL_S": 4}
STALL_S = 6


def test_a_stall_in_the_scheduler_gives_one_trace_with_the_request_the_step_and_the_stack(box):
    engines.inject_stall(box, STALL_S)  # of the warm-up
    with engines.sglang_server(box, "--forward-hooks", json.dumps([HOOK]), env=LIMITS) as server:
        server.wait_until_up("/health", engines.START_UP_S)
        assert engines.complete(server, rid="before").status == 200
        assert engines.complete(server, n=2, stream=False).status == 200
        time.sleep(STALL_S)
        assert box.dumps() == [], "start-up or idling triggered a dump"

        with servers.load(lambda: engines.complete(server), clients=4) as replies:
            wait_for(lambda: len(replies) >= 8)
            engines.inject_stall(box, STALL_S)
            wait_for(box.dumps)
        trace = wait_for_incident(box, processes=2)
        server.stop()
        assert list(box.ring_dir.iterdir()) == []
        lines = [line for line in server.output.splitlines() if "contprof" in line]
        assert not any("not recorded" in line for line in lines), lines

    step = max(spans(trace, "engine_step", STALL_S / 2), key=lambda piece: piece.start_ns)
    assert frames_during(trace, step, "injected_stall") and step.args["batch_size"] >= 1
    assert any(one.end_ns > step.start_ns for one in spans(trace, "request", STALL_S / 2))
    (before,) = [one.args for one in spans(trace, "request") if one.args["id"] == "before"]
    assert (before["prompt_tokens"], before["output_tokens"], before["finish"]) == (3, 16, "length")
    assert [stay for stay in instants(trace, "left_batch") if stay["id"] == "before"]
    assert instants(trace, "queue_depth") and instants(trace, "kv_cache_usage")
    assert "hunter2" not in json.dumps(trace, default=str)
