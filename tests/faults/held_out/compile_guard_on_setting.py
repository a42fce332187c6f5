"""A schedule flips a flag that a compiled training model reads."""

import torch

import contprof
from faults.harness import LIMIT_MS, Case, Fault
from faults.training import mlp, random_batch


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(depth=3)
        self.is_clamped = False

    def forward(self, batch):
        out = self.layers(batch)
        return out.clamp(-1, 1) if self.is_clamped else out


def train_step():
    optimizer.zero_grad()
    compiled(random_batch()).square().mean().backward()
    optimizer.step()


network = Network()
compiled = torch.compile(network, backend="aot_eager")
optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)
train_step()
case = Case(Fault("compile", "forward train_step", why="what was compiled, or its caller"))
contprof.trigger_on(step_ms=LIMIT_MS)
for n in case.rounds:
    network.is_clamped = n >= case.bad
    train_step()
    case.lap(n)
case.finish()
