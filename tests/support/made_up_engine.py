"""An inference server with continuous batching, simulated, and the dumps that it would write."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from support.made_up_recording import MS, event, save

ENGINE = 200
DECODE, PER_PROMPT_TOKEN = 20 * MS, MS
OVERLAPPING = 2
STALLS_FROM = 5200 * MS


@dataclass
class Request:
    id: str
    arrives: int
    prompt: int = 10
    output: int = 5
    token_times: list[int] = field(default_factory=list)

    @property
    def engine_id(self):
        return f"{self.id}-0123abcd"


def run_engine(requests: list[Request], most: int, stalls: list[int], lag: int) -> list:
    """Its events. With a `lag` of 1, each step's time goes in the batch of the step before."""
    events, steps, waiting, running = [], [], [], []
    coming = sorted(requests, key=lambda request: request.arrives)
    now = 0

    def enter(request, phase):
        events.append(
            event("mark", "request_phase", now, now, ENGINE, id=request.engine_id, phase=phase)
        )

    while coming or waiting or running:
        now = now if waiting or running else max(now, coming[0].arrives)
        while coming and coming[0].arrives <= now:
            waiting.append(coming.pop(0))
            enter(waiting[-1], "queued")
        new, waiting = waiting[: most - len(running)], waiting[most - len(running) :]
        prompts = sum(request.prompt for request in new)
        args = {"batch_size": len(running + new), "tokens": len(running) + prompts}
        running += new
        for request in new:
            enter(request, "prefill")
        if new:
            longest = max(new, key=lambda request: request.prompt)
            args |= {"prefills": len(new), "prefill_length": longest.prompt}
            args["prefill_id"] = longest.engine_id
        if waiting:
            args |= {"limit": "sequences", "waiting": len(waiting), "running": most, "most": most}
        began, now = now, now + DECODE + prompts * PER_PROMPT_TOKEN
        if stalls and began >= STALLS_FROM:
            now += stalls.pop()
            stack = (("step", "engine.py", 1), ("compact", "engine.py", 9))
            events.append(
                event(
                    "sample",
                    "nanosleep",
                    began,
                    now,
                    ENGINE,
                    (now - began) // (10 * MS),
                    stack=stack,
                )
            )
        steps.append((began, now, args))
        for request in list(running):
            request.token_times.append(now)
            if len(request.token_times) == request.output:
                running.remove(request), enter(request, "done")
            elif request in new:
                enter(request, "decode")
    for number, (began, ended, _) in enumerate(steps, 1):
        launched = steps[number + lag - 1][2] if number + lag <= len(steps) else {}
        args = launched | {"step": number + lag} | ({"awaits": number} if lag else {})
        events.append(event("span", "engine_step", began, ended, ENGINE, **args))
        if "tokens" in args:
            events.append(
                event("counter", "queue_depth", began, began, ENGINE, value=args.get("waiting", 0))
            )
    return events


def record(
    folder: Path,
    requests,
    late: str,
    wait="ttft",
    most=4,
    stalls=(),
    lag=0,
    blocked=0,
    incident="ab",
):
    """The longest `wait` of the request `late` triggers. The front end adds `blocked` to it."""
    of_engine = run_engine(requests, most, list(stalls), lag)
    events = []
    for request in requests:
        ids = {"id": request.id, "engine_id": request.engine_id}
        times = [request.arrives, *request.token_times]
        ranges = [("request", 0, -1), ("ttft", 0, 1)]
        ranges += [("itl", n, n + 1) for n in range(1, request.output)]
        for name, begin, end in ranges:
            events.append(event("span", name, times[begin], times[end], flags=OVERLAPPING, **ids))
    own = (one for one in events if one.name == wait and one.args["id"] == late)
    subject = max(own, key=lambda one: one.end_ns - one.start_ns)
    events.remove(subject)
    events.append(subject := subject._replace(end_ns=subject.end_ns + blocked))
    about = {
        key: getattr(subject, key) for key in ("category", "name", "tid", "start_ns", "end_ns")
    }
    trigger = {"time_ns": subject.end_ns, "incident": incident}
    own_trigger = trigger | {"kind": "latency", "subject": about}
    save(folder, events, engine="vllm", role="API server", trigger=own_trigger)
    header = {"pid": ENGINE, "engine": "vllm", "role": "engine core"}
    save(folder, of_engine, trigger=trigger | {"kind": "peer"}, **header)
