"""celery/billiard#457 (and #104).

Mechanism: a pool's worker survives the SIGTERM of a time limit and goes back to wait for work,
holding the queue's read lock. The SIGKILL that follows leaves that lock taken for good, so the
worker that replaces it never gets a job.
Wanted: the job waits because a worker was killed, or its successor is stuck on the queue's lock.
Settings: stall_s=2.
"""

WANT = {
    "cause": ["killed", "dead", "deadlock", "blocked"],
    "mentions": ["take_job", "kill|lock |lock,|lock.|semaphore|sem_wait|synchronize"],
}
import contextlib
import multiprocessing as mp
import queue
import signal
import sys
import time

import contprof


def take_job(jobs):
    return jobs.get()


def worker(jobs, results):
    contprof.start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    while (seconds := take_job(jobs)) is not None:
        with contextlib.suppress(BaseException), contprof.span("task"):
            time.sleep(seconds)
            results.put("done")


def start_worker(jobs, results):
    process = mp.Process(target=worker, args=(jobs, results))
    process.start()
    return process


def enforce_time_limit(process):
    process.terminate()
    time.sleep(0.4)
    process.kill()
    process.join()


def run_job(jobs, results, seconds, patience):
    with contprof.span("job"):
        jobs.put(seconds)
        try:
            return results.get(timeout=patience)
        except queue.Empty:
            return None


def main():
    contprof.trigger_on(stall_s=2)
    jobs, results = mp.SimpleQueue(), mp.Queue()
    process = start_worker(jobs, results)
    for _ in range(25):
        run_job(jobs, results, 0.02, patience=5)
    if not run_job(jobs, results, 5, patience=0.4):
        enforce_time_limit(process)
        process = start_worker(jobs, results)
    print("result of a short job:", run_job(jobs, results, 0.02, patience=6))
    jobs._rlock.release()  # Only so that the case ends.
    jobs.put(None)
    process.join()


if __name__ == "__main__":
    main()
