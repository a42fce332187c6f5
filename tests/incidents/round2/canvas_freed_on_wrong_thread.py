"""ultralytics/ultralytics#245.

Mechanism: plots made during training leave GUI objects in reference cycles. A garbage collection
that happens on another thread finalizes one, and the toolkit aborts because it is not the thread
that made it. A class that calls abort() stands in for Tk.
Wanted: SIGABRT in a finalizer, which a collection ran on the thread in index_labels.
Settings: the defaults, with contprof.step().
"""

WANT = {
    "cause": ["crash", "dead"],
    "mentions": [
        "release_canvas|__del__",
        "SIGABRT|abort",
        "index_labels|garbage|collection|finalizer",
    ],
}
import os
import resource
import threading
import time

import contprof


class Canvas:
    def __init__(self, points):
        self.owner = threading.get_ident()
        self.points = list(points)
        self.on_resize = self.draw

    def draw(self):
        return max(self.points) - min(self.points)

    def release_canvas(self):
        if threading.get_ident() != self.owner:
            os.abort()

    def __del__(self):
        self.release_canvas()


def plot_losses(losses):
    Canvas(losses).draw()


def index_labels(index):
    for image in range(300_000):
        index.append({"image": image, "boxes": [[0, 0, 1, 1]]})


def train():
    losses, index = [], []
    for step in range(1, 101):
        time.sleep(0.015)
        losses.append(1 / step)
        if step % 25 == 0:
            plot_losses(losses)
        if step == 50:
            threading.Thread(target=index_labels, args=[index], name="validation-data").start()
        contprof.step()


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
contprof.start()
train()
