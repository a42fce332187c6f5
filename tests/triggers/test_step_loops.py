"""An open step is a stall only while its thread is in the loop. This depends on the bytecode."""

import textwrap

import pytest

PRELUDE = """
import asyncio, contextlib
from contprof import step
from concurrent.futures import ThreadPoolExecutor

def wait():
    time.sleep(1000)

def batches():
    for number in range(100):
        yield number
        step()

def helper():
    with contextlib.nullcontext():
        step()
"""

# Each runs 50 rounds first, so that the interpreter has specialised its instructions.
STALLED = {
    "after the step": "for i in range(99):\n step()\n if i == 50: wait()",
    "before the step": "for i in range(99):\n if i == 50: wait()\n helper()",
    "in a while": "i = 0\nwhile True:\n i += 1\n step()\n if i == 50: wait()",
    "in the loader": "for i in (i == 50 and wait() for i in range(99)): step()",
    "between epochs": "for epoch in range(9):\n for i in range(50): step()\n wait()",
    "for ever": "for i in range(99):\n step()\n if i == 50:\n  while True: time.sleep(1)",
    "in a handler": "for i in range(99):\n step()\n try: 1 / (i - 50)\n except Exception: wait()",
    "in a with": "for i in range(99):\n with memoryview(b''):\n  step()\n  if i == 50: wait()",
    "fed by a generator": "for i in batches():\n if i == 50: wait()",
    "in a second loop": "for i in range(50): step()\nfor i in range(2):\n step()\n wait()",
    "in a long body": "for i in range(99):\n step()\n"
    + " x = i + 1\n" * 300
    + " if i == 50: wait()",
    "at the top level": "exec('for i in range(99): step(); i == 50 and wait()')",
    "spinning": "def spin(): return [str(n) for n in range(9)]\nfor i in range(99):\n step()\n"
    " while i == 50 and not contprof.stats()['dumps']['written']: spin()",
    "in the caller's loop": "def train():\n for i in range(50): step()\n"
    "for trial in range(9):\n train()\n wait()",
    "in a comprehension": "[(step(), i == 50 and wait()) for i in range(99)]",
}
IDLE = {
    "after a for": "for i in range(50): step()\nwait()",
    "after a break": "for i in range(99):\n step()\n if i == 50: break\nwait()",
    "after a while": "i = 0\nwhile True:\n i += 1\n step()\n if i == 50: break\nwait()",
    "in another loop": "for i in range(50): helper()\nwhile True: wait()",
    "after a handler": "for i in range(50):\n try: step(); 1 / (i % 2)\n except Exception: pass\n"
    "try: wait()\nexcept Exception: pass\nprint(i)",
    "in an outer handler": "try:\n for i in range(99): step(); 1 / (i - 50)\n"
    "except Exception:\n while True: wait()",
    "with no loop": "step()\nstep()\nwait()",
    "at a prompt": "while True:\n exec('step()')\n wait()",
    "in a pool": "pool = ThreadPoolExecutor(1)\nfor i in range(50): pool.submit(step)\nwait()",
    "in an event loop": "async def work(): step()\nasync def main():\n await work()\n"
    " await asyncio.sleep(1000)\nasyncio.run(main())",
}


def program(bodies):
    """Each body is a function with no source file."""
    sources = {name: "def run():\n" + textwrap.indent(body, " ") for name, body in bodies.items()}
    return PRELUDE + textwrap.dedent(f"""
        def launch(name):
            scope = dict(globals())
            exec({sources!r}[name], scope)
            thread = threading.Thread(target=scope["run"], daemon=True)
            thread.start()
            return thread.native_id
    """)


def test_a_hang_inside_the_loop_is_a_stall(box):
    result = box.run(
        program(STALLED)
        + textwrap.dedent(f"""
        missed = []
        for name in {list(STALLED)!r}:
            contprof.start(sample_hz=0, buffer="2MiB")
            contprof.trigger_on(stall_s=0.1)
            launch(name)
            try:
                wait_for(lambda: contprof.stats()["dumps"]["written"], timeout_s=10)
            except TimeoutError:
                missed.append(name)
            contprof.stop()
        report(missed=missed)
    """)
    )
    assert result.values["missed"] == []
    assert {box.read(path).trigger["subject"]["name"] for path in box.dumps()} == {"step"}


@pytest.mark.parametrize("span", [None, "step"])
def test_nothing_after_the_loop_is_a_stall(box, span):
    result = box.run(
        program(IDLE)
        + textwrap.dedent(f"""
        contprof.trigger_on(stall_s=0.5, span={span!r})
        report(names={{launch(name): name for name in {list(IDLE)!r}}})
        time.sleep(1.5)
    """)
    )
    tids = [box.read(path).trigger["subject"]["tid"] for path in box.dumps()]
    assert [result.values["names"].get(str(tid), "a pool") for tid in tids] == []
