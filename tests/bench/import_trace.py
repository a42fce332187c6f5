"""Imports a torch.profiler trace that is made on the spot, at two sizes: time and peak memory.

fr-dump runs with its heap limited to 256 MiB, so it fails if it needs more.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from support.sandbox import FR_DUMP

HEAP_LIMIT = 256 << 20
LAYERS = 500  # in a step
HEAD = '{"schemaVersion": 1, "distributedInfo": {"rank": 0, "world_size": 8}, "traceEvents": [\n'
TAIL = '{"ph": "i", "name": "Record Window End", "pid": "", "tid": "", "ts": %d}\n]}'
EVENT = """  {
    "ph": "X", "cat": "%s", "name": "%s", "pid": %d, "tid": %d,
    "ts": %d.%03d, "dur": %s,
    "args": {
      "External id": %d, %s
    }
  },
"""
SHAPES = '"Input type": ["float", "float"], "Input Dims": [[%d, 768], [768, 3072]], "Ev Idx": %d'
WORK = '"device": 0, "stream": 7, "correlation": %d, "grid": [%d, 1, 1], "block": [256, 1, 1]'
FIRST_US = 4_458_676_000_000


def host_events(layer):
    us, shapes = FIRST_US + 40 * layer, SHAPES % (1 + layer % 64, layer)
    if layer % LAYERS == 0:
        name = f"ProfilerStep#{layer // LAYERS}"
        yield EVENT % ("user_annotation", name, 9, 9, us, 0, 40 * LAYERS - 1, layer, '"Ev Idx": 0')
    for depth, name in enumerate(["aten::linear", "aten::matmul", "aten::mm"], 1):
        duration = f"{36 - 4 * depth}.{layer * 37 % 1000:03}"
        yield EVENT % ("cpu_op", name, 9, 9, us + depth, layer % 997, duration, layer, shapes)


def gpu_events(layer):
    us, link = FIRST_US + 40 * layer + 8, f'"cbid": 211, "correlation": {layer + 1}'
    yield EVENT % ("cuda_runtime", "cudaLaunchKernel", 9, 9, us, layer % 991, "5.1", layer, link)
    name = f"void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_{layer % 32}x64_nn_align4>(Params)"
    yield EVENT % ("kernel", name, 0, 7, us + 9, 0, "30.5", layer, WORK % (layer + 1, layer % 128))


def write_trace(path, size):
    """As in a real one, all ops come first and the GPU's events after them."""
    layers = size // len("".join([*host_events(99_999), *gpu_events(99_999)]))
    with path.open("w") as file:
        file.write(HEAD)
        for events in (host_events, gpu_events):
            for layer in range(layers):
                file.writelines(events(layer))
        file.write(TAIL % (FIRST_US + 40 * layers))
    return layers


def measure(*arguments):
    """Wall seconds, CPU seconds, and peak resident MiB."""

    def limit_heap():
        resource.setrlimit(resource.RLIMIT_DATA, (HEAP_LIMIT, HEAP_LIMIT))

    began = time.monotonic()
    child = subprocess.Popen([FR_DUMP, *arguments], preexec_fn=limit_heap)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"fr-dump {' '.join(map(str, arguments))} failed")
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", type=int, nargs="?", default=2000)
    largest = parser.parse_args().megabytes
    print(f"{'trace':>9} {'events':>10} {'to':>8} {'wall':>8} {'CPU':>8} {'per GB':>8} {'RSS':>9}")
    with tempfile.TemporaryDirectory() as name:
        trace, out = Path(name, "trace.json"), Path(name, "out")
        for megabytes in (largest / 4, largest):
            layers = write_trace(trace, int(megabytes * 1e6))
            gigabytes = trace.stat().st_size / 1e9
            for label, flag in [
                ("frd", "--to=frd"),
                ("perfetto", "--to=perfetto"),
                ("summary", "--json"),
            ]:
                wall_s, cpu_s, mib = measure(trace, flag, "-o", out)
                print(f"{gigabytes:6.2f} GB {5 * layers:10,} {label:>8} {wall_s:6.1f} s", end=" ")
                print(f"{cpu_s:6.1f} s {cpu_s / gigabytes:6.1f} s {mib:5.0f} MiB", flush=True)
            counts = json.loads(out.read_text())["events"]
            assert (counts["op"], counts["kernel"]) == (3 * layers, layers), counts


if __name__ == "__main__":
    main()
