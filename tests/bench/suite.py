"""contprof beside its rivals on six workloads, and then each target with its verdict.

Figures in brackets are 95% confidence intervals. A target is met or missed only if its whole
interval is on one side. What contprof adds includes its own threads. Run this on an idle machine.
"""

import argparse
import os
import platform
import time

os.environ.setdefault("KINETO_LOG_LEVEL", "6")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import torch
from bench import background, dumps, observers, overhead, sampler, serve, spans, startup
from bench.forks import CPUS, in_fork
from bench.rounds import mean_of, ratio_of

# Seconds of measuring by default. Setting up comes on top.
PARTS = {
    "add": 10,
    "custom-op": 10,
    "decode": 64,
    "generation": 112,
    "training": 128,
    "background": 54,
    "server": 72,
    "cpp-span": 4,
    "python-span": 2,
    "sampler": 10,
    "dump": 75,
    "pause": 20,
    "start": 10,
}
BEYOND_EMPTY = {"generation": 0.006, "training": 0.008}


def measure_workload(part, names, seconds):
    has_auto = part == "training" and "contprof" in names and seconds > 4 * overhead.SESSION_S
    sessions = overhead.measure(part, [*names, "auto"] if has_auto else names, seconds)

    def added(name, field="all_cpu"):
        return [getattr(one[name], field) - 1 for one in sessions]

    def beyond(name, other):
        return mean_of(one[name].all_cpu - one[other].all_cpu for one in sessions if name in one)

    def against(rival, title, limit):
        if rival in names:
            yield 1, title, ratio_of(added("contprof"), added(rival, "cpu")), limit, ".3f"

    if "contprof" in names and part == "decode":
        yield from against("empty", "Added to decode / empty callback's", 1.25)
        yield from against("profiler", "the same / torch.profiler's", 0.38)
        yield from against("stacks", "the same / torch.profiler's with stacks", 0.1)
    elif {"contprof", "empty"} <= set(names) and part in BEYOND_EMPTY:
        title = f"Added to {part}, beyond the empty callback"
        yield 2, title, beyond("contprof", "empty"), BEYOND_EMPTY[part], ".2%"
    if has_auto:
        # No interval could show that it adds nothing.
        yield (
            3,
            "Added to training by auto, give or take 0.3%",
            beyond("auto", "contprof"),
            0.003,
            ".2%",
        )


def measure(part, names, seconds):
    """Prints the details, and yields a row's number, title, Estimate, limit and format."""
    if part == "server":
        serve.measure(names, seconds)
    elif part == "background":
        ratios = background.measure(seconds)
        yield (
            3,
            "Threads of an idle process / a thread waking at 100 Hz",
            ratios["idle"],
            0.5,
            ".2f",
        )
        yield 3, "the same beside healthy requests", ratios["requests"], 1.5, ".2f"
    elif part == "cpp-span":
        against_clock, two_threads = spans.measure_cpp(seconds)
        yield 4, "A C++ span / two clock reads", against_clock, 1.5, ".2f"
        # No interval could show that two times are equal.
        yield 4, "on two threads / on one, give or take 5%", two_threads, 1.05, ".2f"
    elif part == "python-span":
        yield 5, "A Python span / record_function", spans.measure_python(seconds), 0.1, ".3f"
    elif part == "sampler":
        share, against_spy = sampler.measure("1 busy", seconds, "py-spy" in names)
        yield 6, "The sampler's share of a core", share, 0.01, ".2%"
        yield 6, "the same / py-spy's", against_spy, 1, ".3f"
    elif part == "dump":
        ring, file, speed = dumps.measure(max(1, round(seconds / 25)), "profiler" in names)
        yield 7, "Bytes an op in the ring", ring, 5, ".2f"
        yield 8, "Bytes an op in a dump", file, 4, ".2f"
        yield 9, "2 M ops to a file / torch.profiler's stop and export", speed, 1 / 100, ".4f"
    elif part == "pause":
        yield (
            10,
            "The longest pause in a dump, ms",
            dumps.measure_pause(max(3, round(seconds / 4))),
            1,
            ".2f",
        )
    elif part == "start":
        alone, after_torch = startup.measure(seconds)
        yield 11, "import contprof and start(), ms", alone, 150, ".0f"
        yield 11, "the same after import torch", after_torch, 150, ".0f"
    else:
        yield from measure_workload(part, names, seconds)


def parse_arguments():
    def some_of(choices):
        def check(word):
            if word not in choices:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(choices)}")
            return word

        return {"type": check, "help": f"any of {', '.join(choices)}; default: all"}

    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", **some_of(PARTS))
    parser.add_argument("--observers", nargs="+", metavar="NAME", **some_of(observers.TITLES))
    parser.add_argument("--seconds", type=float, help="of measuring, for each part")
    arguments = parser.parse_args()
    if arguments.seconds is not None and not arguments.seconds > 0:
        parser.error("--seconds must be above 0")
    return arguments


def main():
    arguments, began = parse_arguments(), time.monotonic()
    chosen = {"nothing", *(arguments.observers or observers.TITLES)}
    names = [name for name in observers.TITLES if name in chosen]
    torch.set_num_threads(1)
    print(
        f"CPython {platform.python_version()}, torch {torch.__version__}, {len(CPUS)} CPUs, load"
        f" {os.getloadavg()[0]:.1f}. Ratios are to the unobserved program (95% interval)."
    )
    rows = []
    for part in arguments.parts or PARTS:
        seconds = arguments.seconds or PARTS[part]
        # In a fork, so that no part inherits another's models.
        rows += in_fork(lambda p=part, s=seconds: list(measure(p, names, s)))
    print(f"\n{'':4}{'Target':56}{'Limit':9}{'Measured':30}Verdict")
    for number, title, estimate, limit, spec in sorted(rows, key=lambda row: row[0]):
        if estimate is not None:
            measured = format(estimate, spec)
            print(f"{number:2}  {title:56}{limit:<9{spec}}{measured:30}{estimate.verdict(limit)}")
    print(f"\nThat took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
