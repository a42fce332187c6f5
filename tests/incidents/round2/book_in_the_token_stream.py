"""huggingface/transformers#28629.

Mechanism: a tokenizer's time grows with the square of a text's length. One document of a streamed
corpus is a whole book, so the DataLoader's worker falls behind and one step waits for its batch.
Wanted: the step waited for the DataLoader, whose worker was busy in merge_pieces.
Settings: step_ms=250, with contprof.step().
"""

WANT = {"cause": ["data_loader"], "mentions": ["merge_pieces|tokenize_document"]}
import os
import time

os.environ["OMP_NUM_THREADS"] = "1"
import torch

import contprof

SENTENCE = "the other theme of the thesis is the weather "


def merge_pieces(pieces, left, right):
    while True:
        for at in range(len(pieces) - 1):
            if pieces[at] == left and pieces[at + 1] == right:
                pieces[at : at + 2] = [left + right]
                break
        else:
            return pieces


def tokenize_document(text):
    pieces = merge_pieces(merge_pieces(list(text), "t", "h"), "th", "e")
    return torch.tensor([ord(piece[-1]) for piece in pieces[:64]])


class Corpus(torch.utils.data.IterableDataset):
    def __iter__(self):
        for document in range(160):
            yield tokenize_document(SENTENCE * (260 if document == 140 else 3))


def train():
    embedding = torch.nn.Embedding(128, 16)
    for tokens in torch.utils.data.DataLoader(Corpus(), 4, num_workers=1):
        embedding(tokens).mean().backward()
        time.sleep(0.02)
        contprof.step()


contprof.trigger_on(step_ms=250)
train()
time.sleep(0.5)
