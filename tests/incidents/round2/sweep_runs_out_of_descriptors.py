"""wandb/wandb#3974.

Mechanism: each tracked run of a sweep opens pipes to a service, and finishing the run does not
close them. After some tens of runs the process reaches its limit, and the next run cannot start.
Wanted: OSError in open_run, because the process has too many files open.
Settings: the defaults, and a limit of 200 descriptors.
"""

WANT = {
    "cause": ["crash", "dead"],
    "mentions": ["open_run", "too many open|EMFILE|descriptor|open files"],
}
import os
import resource
import time

import contprof


def open_run():
    return {"records": os.pipe(), "replies": os.pipe()}


def log_metric(run, value):
    reader, writer = run["records"]
    os.write(writer, f"{value}\n".encode())
    os.read(reader, 100)


def finish_run(run):
    log_metric(run, "finished")
    run.clear()


def sweep():
    for trial in range(200):
        with contprof.span("trial", id=f"t{trial}"):
            run = open_run()
            for epoch in range(5):
                time.sleep(0.005)
                log_metric(run, 1 / (epoch + 1))
            finish_run(run)


resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
contprof.start()
sweep()
