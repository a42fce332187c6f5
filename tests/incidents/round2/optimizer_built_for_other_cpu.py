"""deepspeedai/DeepSpeed#1886.

Mechanism: a native optimizer was built on a machine with more CPU instructions than this one.
Accumulating gradients works, and the first update dies. An undefined opcode stands in for AVX-512.
Wanted: an illegal instruction in native code that apply_cpu_adam called.
Settings: the defaults, with contprof.step().
"""

WANT = {"cause": ["crash", "dead"], "mentions": ["apply_cpu_adam", "SIGILL|illegal instruction"]}
import ctypes
import mmap
import platform
import resource
import time

import numpy as np

import contprof

ACCUMULATION_STEPS = 48


def load_kernel():
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(b"\x0f\x0b" if platform.machine() == "x86_64" else bytes(4))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return page, signature(ctypes.addressof(ctypes.c_char.from_buffer(page)))


def apply_cpu_adam(kernel, weights, gradient):
    kernel(weights.ctypes.data, gradient.ctypes.data, weights.size)
    gradient[:] = 0


def train(kernel):
    weights, gradient = np.ones(4096), np.zeros(4096)
    for step in range(1, 100):
        gradient += weights * np.random.rand(4096)
        time.sleep(0.015)
        if step % ACCUMULATION_STEPS == 0:
            apply_cpu_adam(kernel, weights, gradient)
        contprof.step()


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
contprof.start()
code_page, adam_kernel = load_kernel()
train(adam_kernel)
