"""Makes up the dumps of torch's own flight recorder. As a script, it writes the fuzzer's seeds."""

from __future__ import annotations

import gzip
import json
import pickle
import sys
from pathlib import Path

BEGIN_NS = 1_780_000_000 * 10**9
C10D = {"name": "all_reduce", "filename": "/lib/site-packages/torch/distributed/c10d.py", "line": 9}
MAIN = {"name": "<module>", "filename": "/srv/app/train.py", "line": 40}
FORMS = {
    "pickle": lambda dump: pickle.dumps(dump, 2),
    "newest pickle": lambda dump: pickle.dumps(dump, 5),
    "gzip": lambda dump: gzip.compress(pickle.dumps(dump)),
    "json": lambda dump: json.dumps(dump, sort_keys=True).encode(),
}


class Recorder:
    """One rank's. `groups` are all of the job's, in the order in which they were made."""

    def __init__(self, rank: int, groups: dict[str, list[int]], backend: str = "nccl"):
        self.rank, self.backend = rank, backend
        self.groups = {name: ranks for name, ranks in groups.items() if rank in ranks}
        self.entries, self.status = [], {}
        self.begin_ns = BEGIN_NS
        self._counts = {name: {True: 0, False: 0} for name in self.groups}

    def call(self, title="all_reduce", group="0", done=True, size=8, line=21, batched=False):
        """A batched call has the number of the one before."""
        is_p2p = title.startswith(("send", "recv", "coalesced"))
        counts = self._counts[group]
        counts[is_p2p] += not batched
        pg_id = 2 * list(self.groups).index(group)  # a group that makes no call takes an id too
        status = self.status.setdefault(str(pg_id), {"last_completed_collective": -1})
        status["last_enqueued_collective"] = counts[is_p2p]
        if done:
            status["last_completed_collective"] = counts[is_p2p]
        now_ns = self.begin_ns + len(self.entries) * 10**6
        entry = {"record_id": len(self.entries), "pg_id": pg_id, "is_p2p": is_p2p, "retired": done}
        entry["process_group"] = (group, "default_pg" if group == "0" else "undefined")
        entry |= {"collective_seq_id": counts[False], "p2p_seq_id": counts[True]}
        entry |= {"profiling_name": f"{self.backend}:{title}", "time_created_ns": now_ns}
        entry |= {"input_sizes": [[size, 2]], "input_dtypes": ["Float"]}
        entry["state"] = "completed" if done else "scheduled"
        entry["time_discovered_completed_ns"] = now_ns + 1000 if done else None
        entry["frames"] = [C10D, {"name": "step", "filename": "/srv/app/train.py", "line": line}]
        entry["frames"].append(MAIN)
        self.entries.append(entry)
        return self

    def dump(self, only_active: bool = False) -> dict:
        config = {name: {"name": name, "ranks": str(ranks)} for name, ranks in self.groups.items()}
        entries = [e for e in self.entries if not only_active or e["state"] != "completed"]
        return {"version": "2.9", "pg_config": config, "pg_status": self.status, "entries": entries}


def warmed_up(size: int, groups: dict | None = None, **options) -> list[Recorder]:
    """Each rank has finished three calls in each of its groups."""
    groups = {"0": list(range(size))} | (groups or {})
    ranks = [Recorder(rank, groups, **options) for rank in range(size)]
    for rank in ranks:
        for group in list(rank.groups) * 3:
            rank.call(group=group, line=20)
    return ranks


def save_all(folder: Path, ranks, form="pickle", name="trace_{}", **options) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name.format(rank.rank) for rank in ranks]
    for path, rank in zip(paths, ranks, strict=True):
        path.write_bytes(FORMS[form](rank.dump(**options)))
    return paths


def write_seeds(folder: Path) -> None:
    late, stopped, pipeline = (warmed_up(2, {"1": [0, 1]}) for _ in range(3))
    late[0].call(done=False)
    for rank in stopped:
        rank.call(done=rank.rank == 0).call("_all_gather_base", done=rank.rank == 0)
    pipeline[0].call("send 0->1", "1", done=False).call("coalesced", "1", done=False, batched=True)
    pipeline[1].call("broadcast", done=False)
    folder.mkdir(parents=True, exist_ok=True)
    for number, ranks in enumerate((late, stopped, pipeline)):
        for form, encode in FORMS.items():
            for only_active in (False, True):
                files = [encode(rank.dump(only_active)) for rank in ranks]
                (folder / f"{number}-{form}-{only_active}").write_bytes(b"\n-8<-\n".join(files))
    frames = [{"filename": "a.py", "name": "f", "line": 1}]
    blocks = [{"size": 8, "state": "inactive"}, {"size": 9, "state": "active", "frames": frames}]
    error = {"action": "oom", "size": 9, "device_free": 1, "frames": frames}
    snapshot = {"segments": [{"total_size": 17, "blocks": blocks}], "device_traces": [[error]]}
    (folder / "snapshot").write_bytes(pickle.dumps(snapshot))
    times, sizes = [n * 10**9 for n in range(9)], [n << 27 for n in range(9)]
    history = {"begin_ns": times, "end_ns": times, "limit": sizes[-1:] * 9}
    history |= dict.fromkeys(("own_low", "own_high", "used_low", "used_high", "dev_shm"), sizes)
    site = {"bytes": sizes[-1], "lows": sizes, "stack": [["f", "a.py", 1]]}
    heap = {"begin_ns": 1, "end_ns": times[-1], "period_ns": 10**9, "sites": [site]}
    (folder / "report").write_text(json.dumps({"history": history, "heap": heap}))


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
