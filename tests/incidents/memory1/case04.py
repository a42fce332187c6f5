"""A de-duplication index of small dicts and strings never forgets an event, and grows towards a
data-segment limit with the memory trigger armed.
"""

import os
import resource
import time

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["parse_event", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
}

SEEN = {}


def receive(batch):
    return [f"{batch}-{i},user{i % 97},/shop/item/{batch * i},{i * 0.37}" for i in range(3200)]


def parse_event(line):
    key, user, path, value = line.split(",")
    return {"key": key, "user": user, "path": path, "value": float(value), "tags": [user]}


def ingest(lines):
    total = 0.0
    for line in lines:
        event = parse_event(line)
        total += SEEN.setdefault(event["key"], event)["value"]
    return total


def set_budget(kind, extra_mib):
    field = "VmSize:" if kind == resource.RLIMIT_AS else "VmData:"
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith(field))
    resource.setrlimit(kind, (used * 1024 + extra_mib * 2**20, resource.getrlimit(kind)[1]))


def main():
    contprof.start()
    time.sleep(0.5)
    set_budget(resource.RLIMIT_DATA, 600)
    contprof.trigger_on(memory=90)
    try:
        for batch in range(340):
            ingest(receive(batch))
            contprof.step()
            time.sleep(0.035)
    except MemoryError:
        SEEN.clear()
    os._exit(0)


if __name__ == "__main__":
    main()
