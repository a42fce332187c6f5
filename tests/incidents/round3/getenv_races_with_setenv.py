"""ray-project/ray#62028 (and #61034).

Mechanism: a metrics thread calls getenv in native code while a task adds to os.environ. glibc
moves the array of variables and frees the one being read. Needs a glibc older than 2.41.
Wanted: SIGSEGV on the thread that is in export_metrics, not in the task on the main thread.
Settings: the defaults.
"""

WANT = {"cause": ["crash"], "mentions": ["SIGSEGV|segmentation", "export_metrics|getenv"]}
import ctypes
import os
import resource
import threading
import time

import contprof

LIBC = ctypes.CDLL(None)


def export_metrics():
    # Stands in for a native exporter: qsort calls getenv many times, without the GIL.
    names = ctypes.create_string_buffer(b"OTEL_OPTION".ljust(16, b"\0") * 2000)
    while True:
        LIBC.qsort(names, ctypes.c_size_t(2000), ctypes.c_size_t(16), LIBC.getenv)
        time.sleep(0.001)


def apply_runtime_env(task, count):
    for index in range(count):
        os.environ[f"TASK_{task}_SETTING_{index}"] = "1"


def run_task(task, settings):
    with contprof.span("task", id=task):
        apply_runtime_env(task, settings)
        buffers = [bytearray(b"\x7f") * size for size in range(600, 40_000, 200)]
        time.sleep(0.01)
        return len(buffers)


def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    contprof.start()
    threading.Thread(target=export_metrics, daemon=True).start()
    for task in range(30):
        run_task(task, settings=0)
    for task in range(30, 300):
        run_task(task, settings=40)
    print("the race was not hit")


if __name__ == "__main__":
    main()
