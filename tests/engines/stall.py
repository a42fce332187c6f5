"""Loaded into a model's process: it stalls once whenever the test makes a file named stall."""

import os
import time


def injected_stall():
    if os.path.exists("stall"):
        with open("stall") as file:
            seconds = float(file.read())
        os.remove("stall")
        time.sleep(seconds)


def forward_hook(_config):
    """For SGLang's --forward-hooks."""
    return lambda *_: injected_stall()


def __getattr__(name):
    """`Worker`, for vLLM's --worker-cls."""
    if name != "Worker":
        raise AttributeError(name)
    from vllm.v1.worker.cpu_worker import CPUWorker

    class Worker(CPUWorker):
        def compile_or_warm_up_model(self):
            import contprof

            with contprof.span("engine_step", slow="start-up"):
                time.sleep(5)
            return super().compile_or_warm_up_model()

        def execute_model(self, scheduler_output):
            injected_stall()
            return super().execute_model(scheduler_output)

    return Worker
