"""Records for a moment, and prints what worked. `contprof doctor` runs it as a child process."""

from __future__ import annotations

import importlib
import importlib.util
import json
import time

import contprof
from contprof import _native

if __name__ == "__main__":
    _native.set_helper(True)  # so its ring is private, and it recovers no dead ones
    contprof.start()
    if importlib.util.find_spec("torch") is not None:
        torch = importlib.import_module("torch")
        if torch.cuda.is_available():
            torch.ones(1, device="cuda").item()
            time.sleep(0.5)  # for CUPTI and NVML to attach
    print("\n" + json.dumps(contprof.stats()["sources"]), flush=True)
