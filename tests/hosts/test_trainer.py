"""Hugging Face's Trainer under torchrun, with DataLoader workers and a Triton compile."""

import json
import signal
import sys

import psutil
import pytest

from support.child import wait_for
from support.perfetto_import import Perfetto
from support.sandbox import CONTPROF, Sandbox

RANKS = 2
TRAINING = """
    import json, tempfile, torch, transformers, triton, triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def clear(place):
        tl.store(place, 0)

    class Pauses(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            rank = args.process_index
            if state.global_step == 2:
                os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(dir=".")
                source = triton.compiler.ASTSource(fn=clear, signature={"place": "*i32"})
                triton.compile(source, target=GPUTarget("cuda", 80, 32))
                open(f"compiled-{rank}", "w")
                wait_for(lambda: os.path.exists("signalled"), 600)
            if state.global_step == 4 and rank == 0:
                contprof.trigger_on(latency_ms=500)

    contprof.start()
    transformers.set_seed(0)
    name = "distilbert/distilgpt2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(os.__doc__ * 8)["input_ids"]
    rows = [torch.tensor(tokens[at : at + 32]) for at in range(0, 64 * 16, 16)]
    arguments = transformers.TrainingArguments(
        "out",
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=6,
        per_device_train_batch_size=2,
        dataloader_num_workers=2,
        save_strategy="no",
        report_to=[],
    )
    trainer = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(name),
        arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        callbacks=[Pauses],
    )
    loss = trainer.train().training_loss
    json.dump(loss, open(f"loss-{arguments.process_index}", "w"))
"""


def launch(box, *before, env=None):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    torchrun += ["--local-addr=127.0.0.1", f"--nproc-per-node={RANKS}", box.script(TRAINING)]
    common = {"GLOO_SOCKET_IFNAME": "lo", "CONTPROF_HEAP_SAMPLING": "on"}
    return box.launch(*before, *torchrun, env=common | (env or {}))


def losses(box):
    return [json.loads((box.folder / f"loss-{rank}").read_text()) for rank in range(RANKS)]


def incidents(box):
    """The files of each, oldest first."""
    found = {}
    for path in box.dumps():
        found.setdefault(box.summary(path)["trigger"]["incident"], []).append(path)
    return list(found.values())


@pytest.fixture(scope="module")
def unrecorded(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("unrecorded")) as box:
        (box.folder / "signalled").touch()
        launch(box, env={"CONTPROF_DISABLE": 1}).wait(timeout_s=900)
        return losses(box)


@pytest.mark.parametrize("before", [[], [CONTPROF, "run", "--"]], ids=["start()", "contprof run"])
def test_each_pid_and_a_rule_give_a_trace_and_the_loss_is_the_same(box, unrecorded, before):
    job = launch(box, *before)
    wait_for(lambda: len(list(box.folder.glob("compiled-*"))) == RANKS or job.popen.poll(), 600)
    launcher = psutil.Process(job.pid)
    processes = [launcher, *launcher.children(recursive=True)]
    assert len(processes) >= 1 + 3 * RANKS, job.so_far().stderr
    recorded = len(processes) - (not before)
    for count, process in enumerate(processes, 1):
        process.send_signal(signal.SIGUSR2)
        wait_for(lambda count=count: len(box.dumps()) >= count * recorded)
    (box.folder / "signalled").touch()
    job.wait(timeout_s=900)
    assert losses(box) == unrecorded

    found = incidents(box)
    kinds = [{box.summary(path)["trigger"]["kind"] for path in files} - {"peer"} for files in found]
    assert kinds[: len(processes) + 1] == [{"signal"}] * len(processes) + [{"latency"}]
    for files in found:
        box.fr_dump(*files, "--to", "chrome", "-o", "trace.json")
        with Perfetto(box.folder / "trace.json") as perfetto:
            assert perfetto.problems() == []
            ranks = perfetto.query(
                "select distinct upid from slice s join thread_track t on s.track_id = t.id "
                "join thread using (utid) where s.name = 'aten::embedding'"
            )
        assert len(ranks) == RANKS
