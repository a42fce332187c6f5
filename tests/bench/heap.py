"""What watching memory costs while it is flat, and what sampling the heap costs."""

import argparse

import torch
from bench import overhead
from bench.forks import in_fork
from bench.observers import VARIANTS
from bench.rounds import mean_of
from bench.workloads import WORKLOADS, repeating


def small_objects():
    """The worst case: Python that does nothing but allocate. One op keeps the table's counts."""
    torch.ones(1)
    return {str(number): (number + 0.5, [number]) for number in range(2000)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["training", "decode", "objects"])
    parser.add_argument("--seconds", type=float, default=60, help="of measuring, for each")
    options = parser.parse_args()
    WORKLOADS["objects"] = lambda: repeating(small_objects)
    torch.set_num_threads(1)
    for workload in options.workloads:
        sessions = in_fork(overhead.measure, workload, ["nothing", *VARIANTS], options.seconds)
        for title, name, base in (("flat", "flat", "unmetered"), ("sampling", "sampling", "flat")):
            added = mean_of(one[name].all_cpu - one[base].all_cpu for one in sessions)
            print(f"  added while {title}, with background threads: {added:.2%}", flush=True)


if __name__ == "__main__":
    main()
