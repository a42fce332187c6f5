"""python/cpython#75628.

Mechanism: a converter that is run through a shell overruns its timeout. The caller kills the
shell and reads the rest of the output. The shell's own child lives on with the pipe's write
end, so the end of file never comes.
Wanted: convert_audio reads a pipe that a surviving grandchild (tail) still holds open.
Settings: stall_s=2, with a span for each request.
"""

import os
import signal
import subprocess
import threading
from pathlib import Path

import contprof

WANT = {
    "cause": ["blocked", "dead"],
    "mentions": [
        "convert_audio",
        "pipe",
        'tail |tail)|(tail|tail,|tail.|"tail|grandchild|orphan|inherited|write end|held open|holds',
    ],
}


def convert_audio(command):
    shell = subprocess.Popen(
        f"{command} & echo $! > tool.pid && wait",
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    try:
        return shell.communicate(timeout=0.5)[0]
    except subprocess.TimeoutExpired:
        shell.kill()
        return shell.communicate()[0]


def give_up():
    os.kill(int(Path("tool.pid").read_text()), signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    Path("clip.raw").write_text("samples\n" * 100)
    contprof.trigger_on(stall_s=2)
    for number in range(31):
        if number == 30:
            threading.Timer(6, give_up).start()
        with contprof.span("request", id=f"r{number}"):
            convert_audio("tail -f clip.raw" if number == 30 else "sleep 0.02 && cat clip.raw")
