"""A real model generating text, caught by each trigger, as Perfetto sees it."""

import os
import signal
import sys
from pathlib import Path

import pytest

from support.chrome_trace import assert_strictly_nested, nest, slices
from support.perfetto_import import Perfetto

MODEL = "distilbert/distilgpt2"
SERVER = f"""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained("{MODEL}")
        model = AutoModelForCausalLM.from_pretrained("{MODEL}")
    except OSError as error:
        report(unavailable=str(error))
        sys.exit()
    report(unavailable=None)
    torch.set_num_threads(1)

    def serve(tokens):
        with contprof.span("request", tokens=tokens):
            prompt = tokenizer("The capital of France is", return_tensors="pt")
            output = model.generate(**prompt, min_new_tokens=tokens, max_new_tokens=tokens)
            return tokenizer.decode(output[0])

    unrecorded = serve(3)
    contprof.start()
    report(texts=[unrecorded, serve(3)])
    dump_when(lambda dump: any("forward" in s.stack[-1].function for s in dump.select("sample")),
              lambda: serve(3))

    report(serving=True)
    while not any(name.endswith("-signal.frd") for name in os.listdir("dumps")):
        serve(3)

    contprof.trigger_on(latency_ms=20, span="request")
    serve(12)
"""


@pytest.fixture(scope="module")
def served(module_box):
    process = module_box.spawn(SERVER)
    if reason := process.value("unavailable", timeout_s=600):
        pytest.skip(f"{MODEL} cannot be downloaded: {reason}")
    process.value("serving")
    os.kill(process.pid, signal.SIGUSR2)
    return process.wait()


def test_recording_changes_no_text(served):
    unrecorded, recorded = served.values["texts"]
    assert recorded == unrecorded and served.warnings == []


@pytest.mark.parametrize("kind", ["call", "signal", "latency"])
def test_each_trigger_gives_a_trace_that_perfetto_imports(served, module_box, kind):
    (dump,) = module_box.dump_dir.glob(f"*-{kind}.frd")
    assert module_box.summary(dump)["trigger"]["kind"] == kind
    trace = module_box.chrome(dump)
    assert_strictly_nested(trace)
    ends = {(path[0].name, path[-1].name) for path in nest(slices(trace))}
    assert ("request", "aten::addmm") in ends
    assert any(s.args["file"].endswith("modeling_gpt2.py") for s in slices(trace, "python_sample"))
    with Perfetto(module_box.chrome_file(dump)) as perfetto:
        assert perfetto.problems() == []
        (imported,) = perfetto.query("select count(*) as ops from slice where category = 'cpu_op'")
    assert imported["ops"] == len(slices(trace, "cpu_op"))


def test_the_example_catches_its_slow_request(box):
    example = Path(__file__).parents[2] / "examples" / "slow_request.py"
    box.launch(sys.executable, example, env={"HF_HUB_OFFLINE": "1"}).wait(timeout_s=600)
    # On a busy machine, an ordinary request can break the limit first, and start the cooldown.
    summaries = [box.summary(dump) for dump in box.dumps()]
    assert {summary["trigger"]["subject"]["name"] for summary in summaries} == {"request"}
    for summary in summaries:
        if summary["trigger"]["subject"]["args"] == "id=req-31":
            assert "passes_content_filter" in str(summary["subject_stacks"][0]["frames"])
