"""One batch is not truncated, so the same attention runs on a far longer sequence."""

import torch

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.training import learn, random_batch, warm_model


def attend(length):
    x = torch.ones(1, 4, length, 64)
    return torch.nn.functional.scaled_dot_product_attention(x, x, x)


model, optimizer = warm_model()
ATTENTION = "aten::scaled_dot_product_attention aten::_scaled_dot_product_flash_attention_for_cpu"
case = Case(Fault("op", "attend", ops=ATTENTION))
too_long = case.size(attend, 1024, power=2)
contprof.trigger_on(step_ms=LIMIT_MS)
for n in case.rounds:
    attend(too_long if n == case.bad else 256)
    learn(model, optimizer, random_batch())
    contprof.step()
    case.lap(n)
case.finish()
