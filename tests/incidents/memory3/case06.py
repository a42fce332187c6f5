"""A prediction service asks for a logger named after each request, and the logging module keeps
every one. Traffic comes in bursts, and the memory trigger is armed.
"""

import itertools
import logging
import resource
import time
from pathlib import Path

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["request_logger|getLogger", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
}


def request_logger(request):
    logger = logging.getLogger(f"request-{request:012d}")
    logger.context = {f"feature_{column}": request / (column + 1) for column in range(20)}
    return logger


def predict(request):
    logger = request_logger(request)
    logger.debug("scoring")
    return sum(logger.context.values())


def allow_more(megabytes):
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    ceiling = int(fields["VmData"].split()[0]) * 1024 + megabytes * 10**6
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))


def main():
    contprof.start()
    time.sleep(0.5)
    allow_more(530)
    contprof.trigger_on(memory=90)
    requests = itertools.count()
    for tick in range(280):
        for request in itertools.islice(requests, 1500 if tick % 40 >= 26 else 100):
            predict(request)
        time.sleep(0.03)
        contprof.step()
    time.sleep(1.5)


if __name__ == "__main__":
    main()
