"""Lightning-AI/litData#454 (mended by #485).

Mechanism: samples are views of a memory-mapped chunk, which is closed when the reader moves to
the next one. The first batch that spans two chunks is collated from memory that has gone.
Wanted: the DataLoader worker died of SIGSEGV in collate_tokens. The trainer's error is an effect.
Settings: the defaults, with contprof.step().
"""

WANT = {
    "cause": ["crash", "dead", "killed", "data_loader"],
    "mentions": ["collate_tokens", "SIGSEGV|segmentation"],
}
import os
import resource
import time

os.environ["OMP_NUM_THREADS"] = "1"
import numpy as np
import torch

import contprof

BLOCK, BLOCKS_PER_CHUNK = 2048, 162


class TokenStream(torch.utils.data.IterableDataset):
    def __iter__(self):
        chunk = None
        for path in ["chunk-0.bin", "chunk-1.bin"]:
            previous, chunk = chunk, np.memmap(path, dtype=np.int32, mode="c")
            if previous is not None:
                previous._mmap.close()
            for start in range(0, len(chunk), BLOCK):
                yield torch.from_numpy(chunk[start : start + BLOCK])


def collate_tokens(samples):
    return torch.stack([sample.long() for sample in samples])


def train():
    embedding = torch.nn.Embedding(128, 8)
    loader = torch.utils.data.DataLoader(
        TokenStream(), batch_size=4, num_workers=1, collate_fn=collate_tokens
    )
    for tokens in loader:
        embedding(tokens).mean().backward()
        time.sleep(0.015)
        contprof.step()


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for index in range(2):
    np.random.randint(128, size=BLOCK * BLOCKS_PER_CHUNK, dtype="i4").tofile(f"chunk-{index}.bin")
contprof.start()
train()
