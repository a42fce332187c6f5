"""Every twentieth step a trainer draws sample figures with a plotting library that remembers
each figure until it is closed. None is closed, and the user asks for a dump.
"""

import time

import numpy as np

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["blank_canvas", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 726_000_000,
}


class Figure:
    open_figures = None

    def __init__(self):
        self.pixels = blank_canvas(1800, 2400)
        self.previous, Figure.open_figures = Figure.open_figures, self

    def show(self, values):
        self.pixels[:64, :64, 0] = np.clip(values * 255, 0, 255)


def blank_canvas(height, width):
    return np.full((height, width, 4), 255, dtype=np.uint8)


def train_step(weights, rng):
    inputs = rng.standard_normal((2048, 64))
    weights -= 1e-5 * inputs.T @ (inputs @ weights - inputs)


def main():
    rng = np.random.default_rng(7)
    weights = rng.random((64, 64))
    contprof.start()
    for step in range(290):
        with contprof.span("train"):
            train_step(weights, rng)
            time.sleep(0.04)
        if step % 20 == 19:
            with contprof.span("plot"):
                for power in (1, 2, 3):
                    Figure().show(weights**power)
        contprof.step()
    contprof.dump()


if __name__ == "__main__":
    main()
