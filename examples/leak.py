"""A training loop keeps its predictions, and grows until it runs out of memory."""

import resource
import time
from pathlib import Path

import torch

model = torch.nn.Linear(64, 2048)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
predictions = []


def validate():
    with torch.no_grad():
        predictions.append(model(torch.randn(256, 64)))


def limit_memory(more_bytes):
    """Stands in for a container's limit."""
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + more_bytes, resource.RLIM_INFINITY))


torch.set_num_threads(1)
limit_memory(500 << 20)
while True:
    optimizer.zero_grad()
    model(torch.randn(8, 64)).square().mean().backward()
    optimizer.step()
    validate()
    time.sleep(0.04)
