"""The programs that observers are timed on. The server is in serve.py.

A workload is a function that builds the model, and returns `program(pause)`. That runs for ever,
and calls `pause()` after each unit of work: a token, say, or a training step. Every copy of
a program does the same work in its nth unit.
"""

import contextlib
import inspect
import itertools
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformers import GPT2Config, GPT2LMHeadModel

DISTILGPT2 = "distilbert/distilgpt2"


def add_loop():
    """Gives a function that runs a thousand of the cheapest op."""
    a = torch.zeros(1)

    def run():
        for _ in range(1000):
            a.add_(a)

    return run


def custom_op_loop():
    """Gives a function that runs a hundred of an op that is written in Python."""
    x = torch.ones(4, 4)

    @torch.library.custom_op("bench::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x.add(x)

    def run():
        for _ in range(100):
            double(x)

    return run


def decode():
    """Gives a function that has a 4-layer, 64-wide GPT-2 generate six tokens."""
    config = GPT2Config(
        n_layer=4, n_embd=64, n_head=4, vocab_size=256, bos_token_id=None, eos_token_id=None
    )
    model = GPT2LMHeadModel(config).eval()

    parameters = inspect.signature(model.forward).parameters
    keyword = "cache" if "cache" in parameters else "past_key_values"

    @torch.inference_mode()
    def run(after_token=lambda: None):
        token, cache = torch.tensor([[1]]), None
        for _ in range(6):
            output = model(token, use_cache=True, **{keyword: cache})
            token, cache = output.logits[:, -1:].argmax(-1), getattr(output, keyword)
            after_token()

    return run


def repeating(run):
    def program(pause):
        while True:
            run()
            pause()

    return program


def decoding():
    """A unit is a token."""
    run = decode()

    def program(pause):
        while True:
            run(pause)

    return program


def generation():
    """transformers' own generate(), greedy, for 64 tokens after 16. A unit is a token."""
    try:
        model = GPT2LMHeadModel.from_pretrained(DISTILGPT2)
    except OSError:
        print(f"{DISTILGPT2} could not be fetched, so this is its architecture with random weights")
        model = GPT2LMHeadModel(GPT2Config(n_layer=6)).eval()
    prompt = torch.arange(1000, 1016).unsqueeze(0)
    options = {"min_new_tokens": 64, "max_new_tokens": 64, "do_sample": False}
    options |= {"attention_mask": torch.ones_like(prompt), "pad_token_id": 0}

    def program(pause):
        class Streamer:
            def put(self, tokens):
                if tokens.numel() == 1:  # the prompt comes this way too
                    pause()

            def end(self):
                pass

        while True:
            model.generate(prompt, streamer=Streamer(), **options)

    return program


class Images(Dataset):
    """Noise in the shape of CIFAR-10, with its usual crop, flip and normalisation."""

    def __init__(self):
        self.pixels = torch.randint(256, (1000, 3, 32, 32), dtype=torch.uint8)

    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        image = nn.functional.pad(self.pixels[index % len(self.pixels)], (4, 4, 4, 4))
        top, left = torch.randint(9, (2,)).tolist()
        image = image[:, top : top + 32, left : left + 32]
        if torch.rand(1) < 0.5:
            image = image.flip(-1)
        return (image.float() / 255 - 0.5) / 0.25, index % 10


def convolution(inputs, outputs, size=3, stride=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, stride=stride)
        self.second = convolution(outputs, outputs)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def training():
    """ResNet-8 with Adam, on batches of 32 from two workers. A unit is a step."""
    blocks = Residual(16, 16), Residual(16, 32), Residual(32, 64)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    model = nn.Sequential(convolution(3, 16), nn.ReLU(), *blocks, *head)
    optimizer = torch.optim.Adam(model.parameters())
    loader = DataLoader(Images(), 32, shuffle=True, num_workers=2, multiprocessing_context="fork")

    def program(pause):
        while True:
            for images, labels in loader:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(images), labels)
                loss.backward()
                optimizer.step()
                loss.item()
                pause()

    return program


class _EnoughError(Exception):
    pass


def run_units(program, count):
    """Returns the seconds that each took."""
    times = [time.perf_counter()]

    def pause():
        times.append(time.perf_counter())
        if len(times) > count:
            raise _EnoughError

    with contextlib.suppress(_EnoughError):
        program(pause)
    return [end - start for start, end in itertools.pairwise(times)]


WORKLOADS = {
    "add": lambda: repeating(add_loop()),
    "custom-op": lambda: repeating(custom_op_loop()),
    "decode": decoding,
    "generation": generation,
    "training": training,
}
