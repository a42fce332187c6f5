"""The garbage collector was disabled to cut latency, and each request builds a tree of small
objects with parent links. The cycles are never collected. A supervisor kills the service.
"""

import gc
import subprocess
import sys
import time

import contprof

WANT = {
    "cause": ["memory", "killed"],
    "mentions": ["expand_node", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 500_000_000,
}


class Node:
    __slots__ = ("children", "parent", "prior", "visits")


def expand_node(parent, width):
    parent.children = [Node() for _ in range(width)]
    for child in parent.children:
        child.parent, child.visits, child.prior = parent, 0, [1 / width] * 16


def choose_move():
    root = Node()
    expand_node(root, 80)
    for child in root.children:
        expand_node(child, 72)
    return max(range(80), key=lambda i: root.children[i].prior[0])


def service():
    contprof.start()
    gc.disable()
    for _ in range(300):
        choose_move()
        contprof.step()
        time.sleep(0.038)
    print("no heartbeat", flush=True)
    time.sleep(5)


def main():
    if sys.argv[1:] == ["service"]:
        service()
        return
    with subprocess.Popen([sys.executable, __file__, "service"], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()


if __name__ == "__main__":
    main()
