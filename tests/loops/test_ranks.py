"""Why ranks wait for one another, told from real Gloo jobs."""

import json

import pytest

JOBS = """
    import random, torch, torch.distributed as dist
    from support.gloo_ranks import join_group, run_ranks

    def compute(ms): time.sleep(ms / 1e3)
    def save_checkpoint(): time.sleep(2)

    def data_parallel(tokens):
        contprof.counter("tokens", tokens), compute(tokens / 10), dist.all_reduce(torch.ones(4))

    def pipeline(rank):
        for _ in range(2):
            if rank == 1: dist.recv(torch.ones(4), 0)
            compute(40 if rank == 1 else 10)
            if rank == 0: dist.send(torch.ones(4), 1)
        (dist.send if rank == 1 else dist.recv)(torch.ones(4), 1 - rank)

    def body(rank):
        scene, lengths = sys.argv[1], random.Random(rank)
        contprof.start(collective_timeout_s=1 if scene == "saving" else 60), join_group(rank, 2)
        for _ in range(12 if scene == "saving" else 48):
            if scene == "pipeline":
                pipeline(rank)
            else:
                tokens = {"turns": lengths.choice([100, 900]), "more": 300 + 400 * rank}
                data_parallel(tokens.get(scene, 100))
            contprof.step()
        if scene == "saving":
            if rank == 0:
                threading.Timer(1.6, contprof.dump).start(), save_checkpoint()
            return dist.barrier()
        dist.barrier(), contprof.dump()

    assert run_ranks(2, body) == [0, 0]
"""


@pytest.mark.parametrize(
    ("scene", "rank", "says"),
    [
        ("pipeline", 1, "the heaviest stage of the pipeline"),
        ("more", 1, "it has more data: its batches have a size of 700, against 300"),
        ("turns", None, "uneven batches"),
        ("saving", 0, "rank 0 is saving a checkpoint in save_checkpoint"),
    ],
)
def test_the_kind_of_wait_is_named(box, scene, rank, says):
    box.run(JOBS, scene)
    dumps = [max((box.dump_dir / str(one)).glob("*.frd")) for one in range(2)]
    answer = json.loads(box.fr_dump(*dumps, "--explain", "--json").stdout)
    first = answer["findings"][0]
    assert says in first["summary"] and first["rank"] == rank, answer
    assert "routine" in first["advice"] if scene == "saving" else "%" in first["evidence"]
