"""The plugin in a real vLLM, on the CPU."""

import json
import os
import shutil
import signal
import time

import pytest

from support import engines, servers
from support.child import wait_for
from support.incidents import frames_during, instants, spans, wait_for_incident

WORKER = "engines.stall.Worker"
# Far above what a busy machine needs, and below the slow start-up in stall.py.
LIMITS = {
    "CONTPROF_TTFT_MS": 4000,
    "CONTPROF_ITL_MS": 3000,
    "CONTPROF_STEP_MS": 3000,
    "CONTPROF_STALL_S": 4,
}
STALL_S = 6
PROCESSES = 3  # the API server, the engine core and the worker


@pytest.fixture(scope="module")
def server(module_box):
    arguments = ("--worker-cls", WORKER, "--max-num-seqs", 4)
    with engines.vllm_server(module_box, *arguments, env=LIMITS) as server:
        yield server.wait_until_up("/health", engines.START_UP_S)


@pytest.fixture(scope="module")
def incident(server, module_box):
    with servers.load(lambda: engines.complete(server), clients=8) as replies:
        wait_for(lambda: len(replies) >= 24)
    assert engines.complete(server, "before").status == 200
    time.sleep(STALL_S)
    assert module_box.dumps() == [], "start-up, load or idling triggered a dump"

    with servers.load(lambda: engines.complete(server), clients=8) as replies:
        wait_for(lambda: len(replies) >= 8)
        engines.inject_stall(module_box, STALL_S)
        wait_for(lambda: len(module_box.dumps()) >= PROCESSES)
        served = len(replies)
        wait_for(lambda: len(replies) >= served + 24)
    return wait_for_incident(module_box, PROCESSES)


def test_a_stall_in_the_worker_gives_one_trace_with_the_request_the_step_and_the_stack(incident):
    (step,) = [one for one in spans(incident, "engine_step", STALL_S / 2) if "step" in one.args]
    (run,) = spans(incident, "execute_model", STALL_S / 2)
    requests = spans(incident, "request", STALL_S / 2)
    frame, *_ = frames_during(incident, step, "injected_stall")
    assert len({requests[0].track[0], step.track[0], run.track[0]}) == PROCESSES
    assert frame.track[0] == run.track[0]
    assert 1 <= run.args["batch_size"] <= min(4, run.args["tokens"])


def test_a_request_has_its_counts_and_times(incident):
    (request,) = [one for one in spans(incident, "request") if one.args["id"] == "cmpl-before-0"]
    facts = request.args
    assert (facts["prompt_tokens"], facts["output_tokens"], facts["finish"]) == (3, 16, "length")
    parts = [facts[name] for name in ("queue_ms", "prefill_ms", "decode_ms")]
    assert min(parts) >= 0 and sum(parts[:2]) <= facts["ttft_ms"]


def test_the_steps_that_served_a_request_can_be_found(incident):
    (stay,) = [m for m in instants(incident, "left_batch") if m["id"].startswith("cmpl-before-0")]
    steps = {step.args.get("step"): step.args for step in spans(incident, "engine_step")}
    tokens = [steps[n]["tokens"] for n in range(stay["first_step"], stay["last_step"] + 1)]
    assert tokens == [3] + [1] * 15


def test_counters_show_the_queue_and_the_cache(incident):
    def highest(name):
        return max(value for args in instants(incident, name) for value in args.values())

    assert highest("queue_depth") > 0 and highest("running_requests") == 4
    assert highest("kv_cache_usage") < 1 and highest("preemptions") == 0


def test_no_text_is_recorded_and_nothing_failed_to_hook(incident, server):
    assert "hunter2" not in json.dumps(incident, default=str)
    lines = [line for line in server.output.splitlines() if "contprof: " in line]
    assert lines and all("wrote a dump" in line for line in lines), lines


def test_metrics_show_on_vllms_own_page(incident, server):
    wait_for(lambda: server.metrics().get('contprof_dumps_total{outcome="written"}') == 1)


def test_a_client_that_leaves_ends_its_request_and_a_signal_dumps_all(incident, server, module_box):
    shutil.rmtree(module_box.dump_dir)
    body = {"model": "model", "prompt": "w5", "max_tokens": 500, "ignore_eos": True, "stream": True}
    connection = server.connect()
    headers = {"Content-Type": "application/json", "X-Request-Id": "leaves"}
    connection.request("POST", "/v1/completions", json.dumps(body), headers)
    connection.getresponse().read(1)
    connection.close()
    engines.complete(server, n=2, max_tokens=100)
    os.kill(server.process.pid, signal.SIGUSR2)
    requests = spans(wait_for_incident(module_box, PROCESSES), "request")
    assert [one.args["finish"] for one in requests if "leaves" in one.args["id"]] == ["abort"]
    assert not any(one.args.get("unfinished") for one in requests)


def test_a_clean_stop_leaves_no_ring(incident, server, module_box):
    server.stop()
    wait_for(lambda: list(module_box.ring_dir.iterdir()) == [])


OFFLINE = """
    if __name__ == "__main__":
        import glob
        from vllm import LLM, SamplingParams

        if os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] == "1":
            from vllm.platforms.cpu import CpuPlatform

            # As on a GPU, the engine is forked and scheduling is asynchronous.
            def update_config(config, original=CpuPlatform.check_and_update_config):
                original(config)
                config.scheduler_config.async_scheduling = True
                os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

            CpuPlatform.check_and_update_config = staticmethod(update_config)

        llm = LLM(sys.argv[1], load_format="dummy", dtype="float32", enforce_eager=True,
                  max_model_len=512, num_gpu_blocks_override=8, block_size=128)
        llm.generate(["w5 w6"] * 6, SamplingParams(max_tokens=200, ignore_eos=True))
        report(running=contprof.stats()["running"], rings=os.listdir("rings"))
        contprof.dump()
        wait_for(lambda: len(glob.glob("dumps/*.frd")) == len(os.listdir("rings")))
"""


@pytest.mark.parametrize(("multiprocessing", "processes"), [(1, 3), (0, 1)])
def test_offline_requests_are_recorded_though_statistics_are_off(box, multiprocessing, processes):
    env = engines.ENVIRONMENT | {"VLLM_ENABLE_V1_MULTIPROCESSING": multiprocessing}
    result = box.run(OFFLINE, engines.make_model(box.folder), env=env, timeout_s=engines.START_UP_S)
    assert len(result.values["rings"]) == processes and result.warnings == []
    assert list(box.ring_dir.iterdir()) == []
    trace = wait_for_incident(box, processes)
    requests = {one.args["id"]: one.args for one in spans(trace, "request")}
    assert [facts["output_tokens"] for facts in requests.values()] == [200] * 6
    assert all(facts["queue_ms"] >= 0 and facts["prefill_ms"] > 0 for facts in requests.values())
    assert spans(trace, "engine_step") and spans(trace, "execute_model")
    # The cache is too small for all six.
    assert max(value for args in instants(trace, "preemptions") for value in args.values()) > 0
