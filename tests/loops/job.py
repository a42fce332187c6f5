"""A small language model under a real training loop, with a fault that can be switched on.

Only the loop for DDP and FSDP calls contprof, to report its loss and its tokens.
"""

import argparse
import itertools
import os
import random
import threading
import time

import torch
import torch.distributed as dist
from torch import nn

import contprof

LOOPS = ("trainer", "lightning", "accelerate", "ddp", "fsdp")
FAULTS = ("hang_step", "hang_evaluation", "hang_checkpoint", "hang_epoch", "shift", "drift", "nan")
FAULTS_OF_RANKS = ("slow_rank", "uneven")
WORDS, BATCH, ACCUMULATION = 256, 4, 2
RANK = int(os.environ.get("RANK", 0))


class Run:
    """What the parts of the job share. It is never pickled."""

    options = None
    batches = 0
    began = None
    batch_s = 0
    times = ()

    @classmethod
    def has(cls, fault):
        return cls.options.fault == fault and cls.batches >= ACCUMULATION * cls.options.fault_at

    @classmethod
    def is_over(cls):
        steps = cls.batches // ACCUMULATION
        return steps >= cls.options.steps or time.monotonic() - cls.began > cls.options.seconds


def wait_for_lease(fault):
    if Run.has(fault) and RANK == 0:
        threading.Event().wait()


def upload_metrics():
    past = Run.batches / ACCUMULATION - Run.options.fault_at
    if Run.has("shift") or (Run.has("slow_rank") and RANK == 1):
        time.sleep(Run.batch_s * (0.15 if Run.has("shift") else 0.4))
    elif Run.has("drift"):
        time.sleep(Run.batch_s * past * 0.002)


@torch.compiler.disable
def wait_for_device(tokens, is_training):
    """A GPU's time follows the batch's size, and leaves the host's CPU free."""
    time.sleep(Run.options.device_ms / 1e3 * tokens / (32 * BATCH) * (1 if is_training else 0.3))
    wait_for_lease("hang_step" if is_training else "hang_evaluation")
    if not is_training:
        return
    now = time.monotonic()
    if Run.batches == ACCUMULATION * 8:
        Run.began = now
    if Run.batches <= ACCUMULATION * Run.options.fault_at:
        Run.times = (*Run.times[-64:], now)
        gaps = sorted(b - a for a, b in itertools.pairwise(Run.times))
        Run.batch_s = gaps[len(gaps) // 2] if gaps else 0
    Run.batches += 1
    upload_metrics()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        width = Run.options.width
        self.embed = nn.Embedding(WORDS, width)
        self.block = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.head = nn.Linear(width, WORDS)
        if Run.options.compile:
            self.block.compile(backend=Run.options.compile)

    def forward(self, input_ids, labels):
        wait_for_device(input_ids.numel(), self.training)
        hidden = self.embed(input_ids)
        logits = self.head(hidden + self.block(hidden))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return {"loss": loss * float("nan") if Run.has("nan") else loss}

    def state_dict(self, *args, **named):
        wait_for_lease("hang_checkpoint")
        return super().state_dict(*args, **named)


def collate(rows):
    """Ranks agree on each batch's length, as with a sampler that groups by length."""
    seed = rows[0] * (1 + 1000 * RANK * Run.has("uneven"))
    length = random.Random(seed).randint(*((8, 96) if Run.has("uneven") else (24, 40)))
    ids = torch.randint(WORDS, (len(rows), length))
    return {"input_ids": ids, "labels": ids.roll(-1, 1)}


def loader(batches):
    return torch.utils.data.DataLoader(range(1, BATCH * batches + 1), BATCH, collate_fn=collate)


def run_trainer(options):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Control(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= Run.is_over()

        def on_epoch_begin(self, *_args, **_):
            wait_for_lease("hang_epoch")

    arguments = TrainingArguments(
        "out",
        num_train_epochs=10_000,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        gradient_accumulation_steps=ACCUMULATION,
        eval_strategy="steps",
        eval_steps=options.epoch // 2,
        save_steps=options.epoch,
        save_total_limit=1,
        logging_steps=10,
        remove_unused_columns=False,
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    data = loader(ACCUMULATION * options.epoch).dataset
    Trainer(
        Model(), arguments, collate, data, loader(options.evaluation).dataset, callbacks=[Control()]
    ).train()


def run_lightning(options):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            self.trainer.should_stop |= Run.is_over()
            return self.model(**batch)["loss"]

        def validation_step(self, batch):
            self.log("val_loss", self.model(**batch)["loss"], batch_size=BATCH)

        def on_train_epoch_start(self):
            wait_for_lease("hang_epoch")

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    lightning.Trainer(
        max_epochs=-1,
        accelerator="cpu",
        accumulate_grad_batches=ACCUMULATION,
        val_check_interval=0.5,
        enable_progress_bar=False,
    ).fit(Module(), loader(ACCUMULATION * options.epoch), loader(options.evaluation))


def evaluate(model, batches):
    model.eval()
    with torch.no_grad():
        for batch in batches:
            model(**batch)
    model.train()


def run_accelerate(options):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATION)
    model = Model()
    model, optimizer, batches, held_out = accelerator.prepare(
        model,
        torch.optim.AdamW(model.parameters()),
        loader(ACCUMULATION * options.epoch),
        loader(options.evaluation),
    )
    while True:
        for batch in batches:
            with accelerator.accumulate(model):
                loss = model(**batch)["loss"]
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            accelerator.log({"loss": loss.item()})
            if Run.is_over():
                return
        evaluate(model, held_out)
        accelerator.save_state("out")
        wait_for_lease("hang_epoch")


def train_epoch(model, optimizer, options):
    for number, batch in enumerate(loader(ACCUMULATION * options.epoch), 1):
        loss = model(**batch)["loss"]
        loss.backward()
        contprof.counter("tokens", batch["input_ids"].numel())
        contprof.counter("loss", loss.item())
        if number % ACCUMULATION == 0:
            optimizer.step()
            optimizer.zero_grad()
        if number % (10 * ACCUMULATION) == 0:
            dist.broadcast(is_over := torch.tensor(Run.is_over()), 0)
            if is_over:
                return False
    return True


def run_ranks(options):
    from torch.distributed import checkpoint
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    plain = Model()
    if options.loop == "fsdp":
        model = fully_shard(plain, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    else:
        model = nn.parallel.DistributedDataParallel(plain)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in itertools.count():
        if not train_epoch(model, optimizer, options):
            break
        if options.loop == "fsdp":
            evaluate(model, loader(options.evaluation))
            checkpoint.save(plain.state_dict(), checkpoint_id="out")
        elif RANK == 0:
            evaluate(plain, loader(options.evaluation))
            torch.save(plain.state_dict(), "out.pt")
        wait_for_lease("hang_epoch")
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", choices=LOOPS)
    parser.add_argument("--fault", choices=FAULTS + FAULTS_OF_RANKS)
    parser.add_argument("--fault-at", type=int, default=0, help="the step at which it begins")
    parser.add_argument("--steps", type=int, default=10**9)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--epoch", type=int, default=200, help="its steps")
    parser.add_argument("--evaluation", type=int, default=150, help="its batches")
    parser.add_argument("--device-ms", type=float, default=35, help="for a usual batch")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--compile", help="a backend of torch.compile")
    Run.options = options = parser.parse_args()
    Run.began = time.monotonic()
    torch.manual_seed(0)
    own = {"trainer": run_trainer, "lightning": run_lightning, "accelerate": run_accelerate}
    own.get(options.loop, run_ranks)(options)
    print(f"steps={Run.batches // ACCUMULATION}")


if __name__ == "__main__":
    main()
