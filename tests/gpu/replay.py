"""Plays a torch.profiler GPU trace through the double of CUPTI and the real recorder."""

from __future__ import annotations

import argparse
import collections
import ctypes
import json
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from gpu import fake_cuda
from gpu.fake_cuda import (
    BUILT,
    DIRECTIONS,
    DOUBLES,
    DRIVER,
    MEMORIES,
    SYNCS,
    Call,
    Cuda,
    Double,
    Work,
)
from gpu.kineto_trace import CALLS, RANGES, TraceError, read_trace

from support.child import wait_for
from support.chrome_trace import Slice

MIB = 1 << 20
KINDS = {
    "kernel": fake_cuda.KERNEL,
    "gpu_memcpy": fake_cuda.COPY,
    "gpu_memset": fake_cuda.SET,
    "cuda_sync": fake_cuda.SYNC,
}
THREAD_IDS = 1 << 22  # Linux's limit
LONGEST_NS = 3600 * 10**9
EVENTS_PER_DRAIN = 20_000  # far fewer than the recorder's buffers hold


class ReplayError(Exception):
    pass


def _number(names: tuple[str, ...], name: str) -> int:
    return names.index(name) if name in names else 0


def _encoded(name: str) -> bytes:
    return name.encode(errors="replace")


def _work(piece: Slice, shift_ns: int) -> Work:
    args = piece.args
    work = Work(KINDS[piece.category], name=_encoded(piece.name))
    work.start, work.end = piece.start_ns + shift_ns, piece.end_ns + shift_ns
    work.correlation, work.graph = args.get("correlation", 0), args.get("graph id", 0)
    work.device = args.get("device", args.get("inDevice", 0))
    work.stream, work.bytes = args.get("stream", 0), args.get("bytes", 0)
    work.grid, work.block = tuple(args.get("grid", ())), tuple(args.get("block", ()))
    if piece.category == "cuda_sync":
        work.type = _number(SYNCS, piece.name)
    elif copy := re.fullmatch(r"Memcpy (\w+) \((.*) -> (.*)\)", piece.name):
        work.type = _number(DIRECTIONS, copy[1])
        work.source, work.destination = _number(MEMORIES, copy[2]), _number(MEMORIES, copy[3])
    elif memset := re.fullmatch(r"Memset \((.*)\)", piece.name):
        work.destination = _number(MEMORIES, memset[1])
    return work


def thread_ids(pieces: list[Slice]) -> dict[tuple, int]:
    """By track. Kineto names some threads by pthread_self(), where CUPTI gives us a real id."""
    tracks = sorted({piece.track for piece in pieces if piece.category in CALLS + RANGES})
    return {
        track: int(tid)
        if (tid := track[1]).isdecimal() and 0 < int(tid) < THREAD_IDS
        else THREAD_IDS + index
        for index, track in enumerate(tracks)
    }


def _options(pieces: list[Slice], span_ns: int, folder: str) -> dict[str, str]:
    name_bytes = sum(map(len, {piece.name for piece in pieces}))
    # Any event may go to the overview, a quarter of the ring, and names get a sixty-fourth.
    buffer = max(32 * MIB, 512 * len(pieces), min(128 * name_bytes, 256 * MIB))
    return {
        "BUFFER": str(buffer),
        "WINDOW": f"{span_ns // 10**9 + 600 + len(pieces) // 1000}s",
        "CLOCK": "monotonic",
        "DUMP_DIR": folder,
        "RING_DIR": folder,
        "DUMP_MAX": "1TiB",
    }


def _play_ranges(recorder, pieces: list[Slice], threads: dict, shift_ns: int) -> None:
    open_ends = collections.defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: (piece.start_ns, -piece.end_ns)):
        ends = open_ends[piece.track]
        while ends and ends[-1] <= piece.start_ns:
            ends.pop()
        nests = not ends or piece.end_ns <= ends[-1]
        if nests:
            ends.append(piece.end_ns)
        times = (ctypes.c_int64(ns + shift_ns) for ns in (piece.start_ns, piece.end_ns))
        is_op = piece.category == "cpu_op"
        recorder.replay_range(is_op, _encoded(piece.name), threads[piece.track], *times, nests)


def _play_cuda(cuda: Cuda, double: Double, pieces: list[Slice], threads: dict, shift_ns: int):
    for index, piece in enumerate(sorted(pieces, key=lambda piece: piece.end_ns)):
        try:
            if piece.category in CALLS:
                call = Call(
                    _encoded(piece.name), piece.start_ns + shift_ns, piece.end_ns + shift_ns
                )
                call.correlation, call.thread = (
                    piece.args.get("correlation", 0),
                    threads[piece.track],
                )
                cuda.driver.fake_play_call(ctypes.byref(call))
            else:
                cuda.driver.fake_play_work(ctypes.byref(_work(piece, shift_ns)))
        except (TypeError, RuntimeError) as error:
            raise TraceError(f"has malformed arguments in {piece.name}: {error}") from None
        if index % EVENTS_PER_DRAIN == 0:
            double.drain()
    double.drain()


def _dump(recorder) -> Path:
    """Keeps back the recorder's line on stderr, which names a file that is about to move."""
    with tempfile.TemporaryFile("w+") as said:
        stderr = os.dup(2)
        os.dup2(said.fileno(), 2)
        path = recorder.replay_dump()
        os.dup2(stderr, 2)
        os.close(stderr)
        if not path:
            said.seek(0)
            raise ReplayError(said.read().strip())
    return Path(os.fsdecode(path))


def replay(pieces: list[Slice], folder: str) -> Path:
    """Returns the dump, which is in `folder`."""
    first_ns, last_ns = min(p.start_ns for p in pieces), max(p.end_ns for p in pieces)
    if last_ns - first_ns > LONGEST_NS:
        raise TraceError("spans more than an hour, so some of its times must be wrong")
    for name in list(os.environ):
        if name.startswith(("CONTPROF_", "FAKE_CUDA_", "CUDA_INJECTION", "KINETO_")):
            del os.environ[name]
    for name, value in _options(pieces, last_ns - first_ns, folder).items():
        os.environ[f"CONTPROF_{name}"] = value

    cuda, double = Cuda(DRIVER), Double(DOUBLES["13.0"])
    double["clock_is_monotonic"] = 1
    recorder = ctypes.CDLL(str(BUILT / "libreplay_recorder.so"))
    recorder.replay_start.restype = ctypes.c_bool
    recorder.replay_stats.restype = recorder.replay_dump.restype = ctypes.c_char_p
    cuda.init()
    if not recorder.replay_start():
        raise ReplayError("the recorder did not start")
    try:
        wait_for(lambda: json.loads(recorder.replay_stats())["sources"]["gpu"] == "on")
        double.use_real_iterator()
        # The trace ends now. On a machine that has just booted, its start must have a time too.
        time.sleep(max(last_ns - first_ns + 10**9 - time.monotonic_ns(), 0) / 1e9)
        shift_ns, threads = time.monotonic_ns() - last_ns, thread_ids(pieces)
        recorder.replay_backdate(ctypes.c_int64(first_ns + shift_ns))
        _play_ranges(recorder, [p for p in pieces if p.category in RANGES], threads, shift_ns)
        _play_cuda(cuda, double, [p for p in pieces if p.category not in RANGES], threads, shift_ns)
        for name, count in json.loads(recorder.replay_stats())["lost"].items():
            if count:
                print(f"replay: the recorder counted {count} as {name}", file=sys.stderr)
        return _dump(recorder)
    finally:
        recorder.replay_stop()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev replay", description=__doc__)
    parser.add_argument("trace", type=Path, metavar="TRACE.json.gz")
    parser.add_argument("out", type=Path, metavar="OUT.frd")
    args = parser.parse_args()
    try:
        pieces = read_trace(args.trace)
        if args.out.exists() and args.out.samefile(args.trace):
            raise ReplayError(f"{args.out} is the trace itself")
        with tempfile.TemporaryDirectory() as folder:
            shutil.copyfile(replay(pieces, folder), args.out)
    except TraceError as error:
        sys.exit(f"replay: {args.trace} {error}")
    except (ReplayError, OSError) as error:
        sys.exit(f"replay: {error}")
    print(f"{args.out}: {sum(piece.category == 'kernel' for piece in pieces)} kernels")


if __name__ == "__main__":
    main()
