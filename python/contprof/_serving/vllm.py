"""The plugin for vLLM, which loads it in each of its processes.

It only wraps methods. A process starts recording when it turns out to be a front end, an engine
or a worker, so one that inspects a model or prints help takes no ring.
"""

from __future__ import annotations

import os

from contprof import _jobs
from contprof._serving import recorder

_COPIED_BY_RAY = "VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY"


def register() -> None:
    if recorder.is_asked_for() and recorder.accepts({}):
        from contprof._serving import vllm_engine, vllm_front_end

        _jobs.stand_by()
        if "CONTPROF_" not in (prefixes := os.getenv(_COPIED_BY_RAY, "")).split(","):
            os.environ[_COPIED_BY_RAY] = f"{prefixes},CONTPROF_".lstrip(",")
        vllm_front_end.install()
        vllm_engine.install()
