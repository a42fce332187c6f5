"""Threads that hash a checkpoint, without the GIL, share the CPU of a thread of low priority."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import contprof
from faults.harness import Case, Fault
from faults.neighbours import pin
from faults.service import on_cue


def hash_shard(rounds):
    hashlib.pbkdf2_hmac("sha256", b"shard", b"salt", rounds)


def fingerprint():
    return hashlib.sha256(document).digest()


def serve():
    pin()
    os.nice(8)
    for n in case.rounds:
        if n == case.bad:
            for cue in cues:
                cue.set()
        with case.timed(n), contprof.span("request", id=f"r{n}"):
            for _ in range(passes):
                fingerprint()


def verify_checkpoint():
    pin()
    time.sleep(0.005)
    hash_shard(rounds)


WHY = "the threads that took the CPU, or where the starved one was"
case = Case(Fault("cpu_starved", "hash_shard fingerprint", why=WHY), rounds=30)
document = bytes(1 << 22)
passes = case.size(lambda n: [fingerprint() for _ in range(n)], 2, ms=35)
rounds = case.size(hash_shard, 20_000, ms=case.ms / 3)
cues = [on_cue(f"verify-{n}", verify_checkpoint) for n in range(3)]
contprof.start()
with ThreadPoolExecutor(1) as pool:
    pool.submit(serve).result()
contprof.dump()
case.finish()
