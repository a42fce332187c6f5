"""Serves requests with a small GPT-2, one of which is slow, and lets contprof catch it.

The model has random weights, so nothing is downloaded and no GPU is needed.
"""

import re
import statistics
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import contprof

REQUESTS = 40
SLOW_REQUEST = 31


def passes_content_filter(text):
    # The bug: this pattern backtracks exponentially on a long word with no space after it.
    return re.fullmatch(r"(\w+\s?)+", text) is not None


def generate(model, text):
    tokens = torch.tensor([list(text.encode())])
    return model.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=12, pad_token_id=0
    )


def handle(model, request_id, text):
    with contprof.span("request", id=request_id):
        with contprof.span("validate"):
            passes_content_filter(text)
        with contprof.span("generate"):
            generate(model, text)


def seconds(function, *args):
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def awkward_text(at_least_s):
    """A prompt that keeps the filter busy for this long, however fast the machine is."""
    text = "a!"
    while seconds(passes_content_filter, text) < at_least_s / 2:
        text = "a" + text
    return "a" + text


def main():
    torch.set_num_threads(1)
    config = GPT2Config(
        n_layer=4, n_embd=128, n_head=4, vocab_size=256, bos_token_id=None, eos_token_id=None
    )
    model = GPT2LMHeadModel(config).eval()
    prompt = "the quick brown fox"
    usual_s = statistics.median(seconds(generate, model, prompt) for _ in range(5))
    limit_s = round(max(0.3, 6 * usual_s), 1)
    slow_prompt = awkward_text(2 * limit_s)

    contprof.trigger_on(latency_ms=limit_s * 1000)

    print(f"{REQUESTS} requests of about {usual_s * 1000:.0f} ms; the limit is {limit_s} s")
    for number in range(REQUESTS):
        handle(model, f"req-{number}", slow_prompt if number == SLOW_REQUEST else prompt)


if __name__ == "__main__":
    main()
