"""A C library returns a malloc'd string that the ctypes wrapper declares as c_char_p, so it is
copied and never freed. The user asks for a dump.
"""

import collections
import ctypes
import subprocess
import tempfile
import time

import contprof

WANT = {
    "cause": ["memory"],
    "mentions": ["normalize_text|libtextnorm", "leak|grown|grew|growing"],
    "never": ["OOM killer", "shared memory"],
    "bytes": 576_000_000,
}

SOURCE = r"""
#include <ctype.h>
#include <stdlib.h>
char *tn_lower(const char *text, int n) {
    char *out = malloc(n + 1);
    for (int i = 0; i < n; i++) out[i] = tolower(text[i]);
    out[n] = 0;
    return out;
}
"""


def fetch_page(number):
    return b"Page %06d Of The Crawl " % number * 1000


def normalize_text(lib, page):
    return lib.tn_lower(page, len(page))


def build_library(name):
    with tempfile.TemporaryDirectory() as folder:
        source, target = f"{folder}/{name}.c", f"{folder}/lib{name}.so"
        with open(source, "w") as out:
            out.write(SOURCE)
        command = ["gcc", "-O1", "-shared", "-fPIC", "-pthread", source, "-o", target]
        subprocess.run(command, check=True)
        return ctypes.CDLL(target)


def main():
    lib = build_library("textnorm")
    lib.tn_lower.restype = ctypes.c_char_p
    contprof.start()
    counts = collections.Counter()
    for batch in range(300):
        for i in range(77):
            counts["crawl"] += normalize_text(lib, fetch_page(batch * 77 + i)).count(b"crawl")
        contprof.step()
        time.sleep(0.04)
    contprof.dump("operator request")


if __name__ == "__main__":
    main()
