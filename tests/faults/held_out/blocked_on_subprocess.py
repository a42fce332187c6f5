"""A training step shells out to copy a checkpoint."""

import subprocess

import contprof
from faults.harness import Case, Fault
from faults.training import learn, random_batch, warm_model


def sync_to_bucket(ms):
    subprocess.run(["sleep", f"{ms / 1e3:.3f}"], check=True)


model, optimizer = warm_model()
case = Case(Fault("blocked", "sync_to_bucket"))
contprof.trigger_on(outliers=True)
for n in case.rounds:
    learn(model, optimizer, random_batch())
    if n == case.bad:
        sync_to_bucket(case.ms)
    contprof.step()
    case.lap(n)
case.finish()
