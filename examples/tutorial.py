"""Answers 60 requests, one of which is slow. docs/tutorial.md goes through it."""

import time

import torch

import contprof

model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU())


def look_up_user(number):
    time.sleep(0.9 if number == 40 else 0.02)  # stands in for a database


def handle(number):
    with contprof.span("request", id=f"req-{number}"):
        look_up_user(number)
        model(torch.randn(8, 256))


contprof.trigger_on(latency_ms=500)
for number in range(60):
    handle(number)
