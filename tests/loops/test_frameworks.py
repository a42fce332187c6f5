"""Trainer, Lightning and accelerate, with no change to the program."""

import importlib.util
import json

import pytest
from loops import runner

SHORT = ["--epoch", 8, "--evaluation", 20, "--device-ms", 5]


def train(box, loop, *flags, rule):
    if not importlib.util.find_spec(loop.replace("trainer", "accelerate")):
        pytest.skip(f"what {loop} needs is not installed")
    return runner.finish(box, runner.launch(box, loop, *SHORT, *flags, rule=rule), 120)


@pytest.mark.parametrize("loop", ["trainer", "lightning"])
def test_steps_have_the_jobs_numbers_and_a_hang_in_a_later_phase_is_a_stall(box, loop):
    found = train(box, loop, "--fault", "hang_checkpoint", "--fault-at", 13, rule="--stall-s 4")
    assert runner.misses(box, found, "hang_checkpoint") == []
    dump = box.read()
    steps = dump.select("step")
    assert [step.number for step in steps] == list(range(1, 17))
    assert all(2 * 4 * 24 <= step.args["tokens"] <= 2 * 4 * 40 for step in steps[:8])
    phases = [span for span in dump.select("span") if "after_step" in span.args]
    after = lambda name: sorted(one.args["after_step"] for one in phases if one.name == name)  # noqa: E731
    assert (after("evaluation"), after("checkpoint")[-1]) == ([4, 8, 12, 16], 16)
    assert not any(
        one.start_ns < step.end_ns and step.start_ns < one.end_ns
        for one in phases
        for step in steps
    )
    assert dump.select("counter", "loss")
    assert (
        json.loads(box.fr_dump(box.dump_dir, "--explain", "--json").stdout)["subject"]["name"]
        == "checkpoint"
    )


def test_accelerate_gives_its_checkpoints_and_the_loss_that_it_logs(box):
    found = train(
        box, "accelerate", "--fault", "nan", "--fault-at", 12, "--steps", 14, rule="--auto"
    )
    assert runner.misses(box, found, "nan") == []
    assert len(box.read().select("span", "checkpoint")) == 1


def test_lightning_with_two_optimizers_has_a_step_for_each_batch(box):
    if not importlib.util.find_spec("lightning"):
        pytest.skip("Lightning is not installed")
    box.run("""
        import lightning, torch
        class Pair(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.automatic_optimization, self.net = False, torch.nn.Linear(1, 1)
            def configure_optimizers(self):
                return [torch.optim.SGD([one]) for one in self.parameters()]
            def training_step(self, batch):
                [optimizer.step() for optimizer in self.optimizers()]
        contprof.start()
        trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", barebones=True)
        trainer.fit(Pair(), torch.utils.data.DataLoader(range(4)))
        contprof.dump()
    """)
    assert [step.number for step in box.read().select("step")] == [1, 3, 5, 7]
