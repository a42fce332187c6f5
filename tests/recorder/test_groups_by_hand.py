"""Collectives that torch's own lists and ranges would misrepresent."""

import pytest

pytest.importorskip("torch")

BY_HAND = """
    import weakref, torch, torch.distributed as dist
    from support.gloo_ranks import run_ranks

    def build(rank, prefix):
        store = dist.PrefixStore(prefix, dist.FileStore("store", -1))
        return dist.ProcessGroupGloo(store, rank, 2)

    def body(rank):
        contprof.start(collective_timeout_s=0.3)
        bare = build(rank, "bare")
        bare.allreduce([torch.ones(1)]).wait()
        backend = build(rank, "whole")
        group = dist.ProcessGroup(rank, 2)
        group._register_backend(torch.device("cpu"), group.BackendType.GLOO, backend)
        with contprof.expect_slow():
            group.allreduce([torch.ones(1)]).wait()
        if rank == 1:
            wait_for(lambda: os.path.isdir("dumps/0"))
        group.allreduce([torch.ones(1)]).wait()
        if rank == 1:
            contprof.dump()
        alive = weakref.ref(backend)
        del backend, group
        assert alive() is None

    report(statuses=run_ranks(2, body))
"""
SENDS = """
    import torch, torch.distributed as dist
    from support.gloo_ranks import join_group, run_ranks

    def body(rank):
        join_group(rank, 2)
        if rank == 1:
            return dist.recv(torch.ones(1), 0)
        contprof.start(stall_s=1, latency_ms=1000)
        sent = dist.isend(torch.ones(1), 1)
        time.sleep(1.5)
        sent.wait()
        contprof.dump()

    report(statuses=run_ranks(2, body))
"""


def test_a_group_that_is_built_by_hand_is_watched_under_one_name_and_not_kept_alive(box):
    result = box.run(BY_HAND)
    assert result.values == {"statuses": [0, 0]} and result.warnings == []
    dumps = [box.read(min(box.dump_dir.glob(f"{rank}/*.frd"))) for rank in range(2)]
    assert dumps[0].trigger["reason"].startswith("all_reduce #2 of group manual:")
    groups = [{call.args["group"] for call in dump.select("collective")} for dump in dumps]
    assert groups[0] == groups[1] and len(groups[0]) == 2


def test_a_send_that_nobody_waits_for_breaks_no_rule(box):
    assert box.run(SENDS).values == {"statuses": [0, 0]}
    (path,) = box.dump_dir.glob("0/*.frd")
    dump = box.read(path)
    assert dump.trigger["kind"] == "call" and len(dump.select("collective", "send")) == 1
