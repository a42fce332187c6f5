"""Real Gloo ranks: what is recorded, and which hangs and failures are dumped."""

import signal
import textwrap

import pytest

from support.dump_file import UNFINISHED, read_dump

FAILED = 32
HEAD = """
import datetime, signal, torch, torch.distributed as dist
from support.gloo_ranks import join_group, run_ranks
def dumps(): return contprof.stats()["dumps"]["written"]
def arrive(name): open(name, "w").close()
def await_(name): wait_for(lambda: os.path.exists(name))
"""


def run(box, world_size, code, statuses=None):
    tail = f"\nreport(statuses=run_ranks({world_size}, body))"
    result = box.run(HEAD + textwrap.dedent(code) + tail)
    assert result.values["statuses"] == (statuses or [0] * world_size), result.stderr
    return result


def dumps_of(box, rank):
    paths = (box.dump_dir / str(rank)).glob("*.frd")
    return sorted(map(read_dump, paths), key=lambda dump: dump.trigger["time_ns"])


def calls(dump, group="0"):
    return [e for e in dump.select("collective") if e.args["group"] == group]


def test_every_kind_of_call_is_recorded_once_whoever_makes_it(box):
    result = run(
        box,
        3,
        """
        import torch.distributed._functional_collectives as functional
        def body(rank):
            contprof.start(stream_dir=f"stream{rank}")
            join_group(rank, 3)
            pair, wrapped, busy = dist.new_group([0, 2]), dist.new_group(), dist.new_group()
            x = torch.ones(6)
            many = lambda: [torch.ones(6) for _ in range(3)]
            dist.all_reduce(x)
            dist.broadcast(x.long(), 0)
            try:
                if rank == 1:
                    dist.all_gather([x], x)
            except RuntimeError:
                report(refused=True)
            dist.all_gather(many(), x)
            dist.all_gather_into_tensor(torch.ones(18), x)
            dist.reduce_scatter_tensor(torch.ones(2), x)
            dist.reduce(x.double(), 0)
            dist.gather(x, many() if rank == 0 else None)
            dist.scatter(x, many() if rank == 0 else None)
            dist.all_to_all_single(torch.ones(6), x)
            functional.all_reduce(x.bfloat16(), "sum", dist.group.WORLD).sum()
            dist.monitored_barrier()
            dist.barrier()
            for _ in range(2 * (rank != 1)):
                dist.send(x, 2, group=pair) if rank == 0 else dist.recv(x, 0, group=pair)
            if rank != 1:
                dist.all_reduce(x, group=pair)
            model = torch.nn.Linear(4, 4)
            model = torch.nn.parallel.DistributedDataParallel(model, process_group=wrapped)
            model(torch.ones(4)).sum().backward()
            for _ in range(300):
                dist.barrier(busy)
            dist.destroy_process_group()
            contprof.dump()
        """,
    )
    assert result.values["refused"]
    dumps = [dump for rank in range(3) for dump in dumps_of(box, rank)]
    assert len(dumps) == 3
    for dump in dumps:
        assert dump.header["sources"]["collectives"] == "on"
        assert "collective_missed" not in dump.lost
        assert [(e.number, e.name, e.args["bytes"], e.args["dtype"]) for e in calls(dump)] == [
            (1, "all_reduce", 24, "float32"),
            (2, "broadcast", 48, "int64"),
            (3, "all_gather", 24, "float32"),
            (4, "all_gather", 24, "float32"),
            (5, "reduce_scatter", 24, "float32"),
            (6, "reduce", 48, "float64"),
            (7, "gather", 24, "float32"),
            (8, "scatter", 24, "float32"),
            (9, "all_to_all", 24, "float32"),
            (10, "all_reduce", 12, "bfloat16"),
            (11, "barrier", 0, ""),
            (12, "barrier", 0, ""),
        ]
        for event in dump.select("collective"):
            assert not event.flags & (UNFINISHED | FAILED) and "completion" not in event.args
        assert (calls(dump, "2")[-1].name, calls(dump, "2")[-1].args["bytes"]) == ("all_reduce", 80)
        busy = calls(dump, "3")
        assert [e.number for e in busy] == list(range(1, 301))
        assert [e.lane == "collectives" for e in busy] == [False] * 44 + [True] * 256
    assert [dump.header["groups"].get("1") for dump in dumps] == [[0, 2], None, [0, 2]]
    assert dumps[1].header["groups"]["0"] == [0, 1, 2]
    for dump, kind, peer in [(dumps[0], "send", 2), (dumps[2], "recv", 0)]:
        seen = [(e.name, e.number, e.args.get("peer")) for e in calls(dump, "1")]
        assert seen == [(kind, 1, peer), (kind, 2, peer), ("all_reduce", 1, None)]

    def identities(dump):
        return sorted((e.args["group"], e.name, e.number) for e in dump.select("collective"))

    (path,) = (box.dump_dir / "0").glob("*.frd")
    for i, source in enumerate([[path], [path, "--last", "1h"], [box.folder / "stream0"]]):
        box.fr_dump(*source, "--to", "frd", "-o", box.folder / f"copy{i}.frd")
        copy = read_dump(box.folder / f"copy{i}.frd")
        assert identities(copy) == identities(dumps[0])
        assert copy.header["groups"] == dumps[0].header["groups"]


def test_numbers_agree_after_a_late_start_a_pause_and_a_restart(box):
    run(
        box,
        3,
        """
        import subprocess
        def ctl(*words):
            subprocess.run(["contprof", "ctl", "--pid", str(os.getpid()), *words], check=True)
        def body(rank):
            if rank != 1:
                contprof.start(collectives=rank == 0)
            join_group(rank, 3)
            for i in range(1, 7):
                dist.all_reduce(torch.ones(i))
                if (rank, i) == (0, 1): ctl("pause")
                if (rank, i) == (0, 2): ctl("resume"), contprof.stop()
                if (rank, i) == (0, 3): contprof.start()
                if (rank, i) == (1, 2): contprof.start()
                if (rank, i) == (2, 4):
                    report(status=contprof.stats()["sources"]["collectives"])
                    ctl("set", "collectives=on")
            contprof.dump()
        """,
    )
    for rank, first, counted_from in [(0, 4, None), (1, 3, 2), (2, 5, 4)]:
        (dump,) = dumps_of(box, rank)
        seen = [(e.number, e.args["bytes"] // 4, e.args.get("counted_from")) for e in calls(dump)]
        assert seen == [(i, i, counted_from) for i in range(first, 7)]
        assert dump.header["groups"] == {"0": [0, 1, 2]}


def test_each_hang_is_dumped_once_without_the_gil_and_excuses_are_not(box):
    run(
        box,
        2,
        """
        import ctypes
        def body(rank):
            if rank == 0:
                contprof.trigger_on(collective_timeout_s=0.4)
            join_group(rank, 2)
            x = torch.ones(1)
            def late(seconds):
                time.sleep(seconds * rank)
                dist.all_reduce(x)
            late(1)  # start-up
            with contprof.expect_slow():
                late(1)
            off = contprof.trigger_on(collective_timeout_s="off")
            late(1)
            off.remove()
            contprof.stop() if rank else None
            folder = os.path.dirname(os.environ["CONTPROF_DUMP_DIR"]) + "/0"
            written = lambda: len([f for f in os.listdir(folder) if f.endswith(".frd")])
            for hang in (1, 2):
                if rank == 1:
                    wait_for(lambda: os.path.exists(folder) and written() == hang)
                    time.sleep(1)
                    os.kill(int(open("pid").read()), signal.SIGUSR1)
                else:
                    signal.signal(signal.SIGUSR1, lambda *_: None)
                    with open("pid", "w") as file: file.write(str(os.getpid()))
                works = [dist.all_reduce(x.clone(), async_op=True) for _ in range(3)]
                if rank == 0:
                    ctypes.PyDLL(None).pause()  # with the GIL
                for work in works: work.wait()
                with contprof.expect_slow():
                    time.sleep(0.3)
                    dist.barrier()
        """,
    )
    first, second = dumps_of(box, 0)
    for dump, number in [(first, 4), (second, 8)]:
        assert dump.trigger["kind"] == "collective_timeout"
        reason = f"all_reduce #{number} of group 0 has not completed after "
        assert dump.trigger["reason"].startswith(reason)
        assert next(e.number for e in calls(dump) if e.flags & UNFINISHED) == number
        assert dump.select("native_stack")


def test_a_receive_is_open_only_while_awaited_and_may_wait_by_design(box):
    run(
        box,
        2,
        """
        def body(rank):
            join_group(rank, 2)
            x = torch.ones(1)
            if rank == 1:
                dist.all_reduce(x)
                await_("dumped")
                time.sleep(0.6)
                dist.send(x, 0)
                time.sleep(0.9)
                dist.send(x, 0)
                return await_("done")
            contprof.trigger_on(collective_timeout_s=0.3)
            with contprof.expect_slow():
                dist.all_reduce(x)
            work = dist.irecv(x, 1)
            time.sleep(1)
            contprof.dump()
            threading.Thread(target=lambda: (wait_for_dumps(2), arrive("dumped"))).start()
            work.wait()
            dist.recv(x, 1)
            contprof.dump()
            arrive("done")
        """,
    )
    posted, hung, after = dumps_of(box, 0)
    (waiting,) = posted.select("collective", "recv")
    assert (waiting.flags & UNFINISHED, waiting.args["completion"]) == (0, "unknown")
    assert hung.trigger["reason"].startswith("recv #1 from rank 1 of group 0 has not completed")
    first, second = after.select("collective", "recv")
    assert (first.number, second.number) == (1, 2) and first.start_ns < posted.trigger["time_ns"]
    assert "completion" not in first.args


def test_a_timeout_is_dumped_once_before_the_program_hears_of_it(box):
    result = run(
        box,
        2,
        """
        def body(rank):
            contprof.start(window="1s")
            join_group(rank, 2)
            idle = threading.Event()
            for _ in range(8):
                threading.Thread(target=idle.wait, daemon=True).start()
            dist.barrier()
            group = dist.new_group(timeout=datetime.timedelta(seconds=4))
            dist.barrier(group)
            if rank == 1:
                return await_("done")
            contprof.mark("lead-up")
            tensors = [torch.ones(1) for _ in range(5)]
            for work in [dist.all_reduce(x, group=group, async_op=True) for x in tensors]:
                try:
                    work.wait()
                except RuntimeError:
                    assert dumps() == 1
            contprof.dump()
            arrive("done")
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        statuses=[-signal.SIGKILL, 0],
    )
    timeout, later = dumps_of(box, 0)
    assert timeout.trigger["kind"] == "collective_timeout", result.stderr
    assert " of group 1 failed after " in timeout.trigger["reason"]
    assert timeout.select("mark", "lead-up") and later.select("mark", "lead-up")
    assert [e.flags & (FAILED | UNFINISHED) for e in calls(later, "1")] == [0] + [FAILED] * 5


def test_a_lost_peer_is_dumped_and_its_own_ring_shows_where_it_was(box):
    run(
        box,
        3,
        """
        def body(rank):
            contprof.start()
            join_group(rank, 3)
            pair = dist.new_group([1, 2])
            dist.barrier()
            if rank == 2:
                await_("0"), await_("1")
                dist.all_reduce(torch.ones(3), group=pair, async_op=True)
                os.kill(os.getpid(), signal.SIGKILL)
            arrive(str(rank))
            try:
                dist.recv(torch.ones(1), 2) if rank else dist.broadcast(torch.ones(1), 2)
            except RuntimeError:
                os._exit(7 if dumps() == 1 else 1)
        """,
        statuses=[7, 7, -signal.SIGKILL],
    )
    for rank, kind in enumerate(["broadcast #2 of", "recv #1 from rank 2 of"]):
        (dump,) = dumps_of(box, rank)
        assert dump.trigger["kind"] == "collective_timeout"
        assert dump.trigger["reason"].startswith(f"{kind} group 0 failed after")
    (ring,) = (box.ring_dir / "2").iterdir()
    box.fr_dump(ring, "--to", "frd", "-o", box.folder / "dead.frd")
    dead = read_dump(box.folder / "dead.frd")
    assert dead.header["groups"] == {"0": [0, 1, 2], "1": [1, 2]}
    seen = [(e.lane, e.name, e.args["group"]) for e in dead.select("collective")]
    assert seen == [("collectives", "barrier", "0"), ("open", "all_reduce", "1")]


def test_an_unknown_torch_is_hooked_only_after_a_trial(box):
    result = run(
        box,
        2,
        """
        def body(rank):
            contprof.start(torch="auto" if rank == 0 else "off")
            torch.__version__ = "9.0.0"
            join_group(rank, 2)
            dist.barrier()
            contprof.dump()
        """,
    )
    (tried,), (untried,) = dumps_of(box, 0), dumps_of(box, 1)
    assert (len(calls(tried)), len(calls(untried))) == (1, 0)
    assert untried.header["sources"]["collectives"].startswith("off: torch 9.0.0 is new")
    assert sum("collectives are not recorded" in line for line in result.warnings) == 1


def test_calls_that_a_backend_reports_through_its_result_future(box):
    """NCCL's route, on the Gloo of a torch in which that has result futures too."""
    result = run(
        box,
        2,
        """
        from contprof import _process_groups as groups
        has_route = hasattr(dist.distributed_c10d, "HookOpName") and dist.is_nccl_available()
        def body(rank):
            real = groups._backends_of
            groups._backends_of = lambda group: {"nccl": real(group)["gloo"]}
            contprof.start()
            join_group(rank, 2)
            report(has_route=has_route)
            os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
            unwatched = dist.new_group()
            dist.barrier()
            if rank == 1:
                return await_("dumped")
            works = [dist.barrier(group, async_op=True) for group in (None, unwatched)]
            contprof.dump()
            arrive("dumped")
            try:
                works[0].wait()
            except RuntimeError:
                wait_for(lambda: dumps() == 2 or not has_route)
        """,
    )
    if not result.values["has_route"]:
        pytest.skip("this torch has no NCCL, or no result futures on Gloo")
    waiting, failed = dumps_of(box, 0)
    # Gloo's thread reports the first one's end some time after its wait has returned.
    assert calls(waiting)[1].flags & UNFINISHED and not calls(failed)[0].flags & UNFINISHED
    assert [e.args.get("completion") for e in calls(waiting)] == [None, None]
    (unseen,) = calls(waiting, "1")
    assert (unseen.flags & UNFINISHED, unseen.args["completion"]) == (0, "unknown")
    assert failed.trigger["reason"].startswith("barrier #2 of group 0 failed after")
    assert [e.flags & FAILED for e in calls(failed)] == [0, FAILED]
