"""Incidents that an inference server has by itself, and the first finding that each should give."""

import contextlib
import http.client
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from support import engines
from support.child import wait_for

CHANCE = random.Random(21)
LIMITS = {
    "CONTPROF_EXPLAIN": "on",
    "CONTPROF_TTFT_MS": 1000,
    "CONTPROF_ITL_MS": 600,
    "CONTPROF_STALL_S": 8,
    "CONTPROF_COOLDOWN_S": 2,
}


class Traffic:
    def __init__(self, box, server):
        self.box, self.server = box, server

    def ask(self, name, prompt=12, tokens=8, **more):
        if isinstance(prompt, int):  # no two share a prefix that could be cached
            prompt = CHANCE.choices(range(1000, 30000), k=prompt)
        return engines.complete(self.server, name, prompt=prompt, max_tokens=tokens, **more)

    def together(self, *jobs):
        """Each is a delay, a function and its arguments."""

        def run(delay, function, *arguments):
            time.sleep(delay)
            with contextlib.suppress(http.client.HTTPException, ConnectionError):
                function(*arguments)

        with ThreadPoolExecutor(len(jobs)) as pool:
            for future in [pool.submit(run, *job) for job in jobs]:
                future.result()

    def process(self, title):
        return next(one for one in self.server.children() if title in " ".join(one.cmdline()))

    def incident_of(self, scenario, *arguments):
        """The first that it gives. All that it gives must have that cause."""
        known = len(self.box.incidents())
        scenario(self, *arguments)
        wait_for(lambda: len(self.box.incidents()) > known)
        time.sleep(3)
        first, *others = self.box.incidents()[known:]
        causes = {one["findings"][0]["cause"] for one in (first, *others)}
        assert len(causes) == 1, [one["findings"][0] for one in (first, *others)]
        return first


def prefill(traffic):
    traffic.together((0, traffic.ask, "victim", 12, 60), (0.5, traffic.ask, "long", 880, 1))


def burst(traffic):
    traffic.together(*((0, traffic.ask, f"burst{n}", 12, 40) for n in range(12)))


def preempt(traffic):
    traffic.together(*((n * 0.7, traffic.ask, f"big{n}", 150, 220) for n in range(4)))


def tokenise(traffic):
    words = ("".join(CHANCE.choices("klmnopqrst", k=7)) for _ in range(300_000))
    traffic.ask("huge", " ".join(words), truncate_prompt_tokens=16)


def hard_schema():
    letters = "".join(CHANCE.sample("abcdefghijklmnopqrstuvwxyz", 20))  # so that it is not cached
    fields = {
        f"field{n}": {"type": "string", "pattern": f"^[{letters}]{{1,{20 + n}}}[0-9 ]{{2,30}}$"}
        for n in range(60)
    }
    return {"type": "object", "properties": fields, "required": list(fields)}


def grammar(traffic):
    traffic.ask("schema", structured_outputs={"json": hard_schema()}, ignore_eos=False)


def stop(traffic, title):
    process = traffic.process(title)
    victim = (0, traffic.ask, "victim", 12, 100)
    traffic.together(victim, (0.5, process.suspend), (12, process.resume))


def kill(traffic, title):
    process = traffic.process(title)
    traffic.together(
        (0, traffic.ask, "victim", 12, 100), (0.5, process.send_signal, signal.SIGKILL)
    )


def assert_leads_with(incident, cause, *words):
    first = incident["findings"][0]
    text = f"{first['summary']}\n{first['advice']}"
    assert first["cause"] == cause and all(word in text for word in words), incident
