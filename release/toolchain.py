"""A compiler that targets an old glibc, and the libraries that contprof is built with."""

from __future__ import annotations

import platform
from pathlib import Path

from release.tools import BUILD, TOOLS, conda, fresh, run

GLIBC = "2.28"  # that of RHEL 8, and of torch's own wheels
GCC = "14.3"
CUDA_HEADERS = BUILD / "nvidia/nvidia/cu13/include"

# The Debian packages that ./dev installs, with their headers.
HEADERS = {
    "libboost-dev": ["boost"],
    "libcli11-dev": ["CLI"],
    "libfmt-dev": ["fmt"],
    "liblz4-dev": ["lz4*.h"],
    "libmsgpack-cxx-dev": ["msgpack", "msgpack.hpp"],
    "libprotozero-dev": ["protozero"],
    "libsqlite3-dev": ["sqlite3.h"],
    "nlohmann-json3-dev": ["nlohmann"],
    "rapidjson-dev": ["rapidjson"],
    "zlib1g-dev": ["zlib.h", "zconf.h"],
}
ARCHIVES = {"liblz4-dev": "liblz4.a", "libsqlite3-dev": "libsqlite3.a", "zlib1g-dev": "libz.a"}
_NAMES = {"x86_64": ("linux-64", "amd64"), "aarch64": ("linux-aarch64", "arm64")}


class Toolchain:
    def __init__(self, machine: str = platform.machine()):
        self.machine = machine
        self.platform, self._debian_name = _NAMES[machine]
        self.prefix = conda(
            f"gcc-{machine}", f"gxx_impl_{self.platform}={GCC}", f"sysroot_{self.platform}={GLIBC}"
        )
        self._triple = f"{machine}-conda-linux-gnu"
        self.sysroot = self.prefix / self._triple / "sysroot"
        self._libraries = self._gather_libraries()

    def program(self, name: str) -> Path:
        return self.prefix / "bin" / f"{self._triple}-{name}"

    @property
    def environment(self) -> dict[str, str]:
        """For CMake."""
        # Conda's own specs would have every binary look for libraries in this folder.
        (specs,) = self.prefix.glob(f"lib/gcc/{self._triple}/*/builtin.specs")
        return {
            "CC": str(self.program("gcc")),
            "CXX": str(self.program("g++")),
            "LDFLAGS": f"-specs={specs} -Wl,--as-needed,-z,relro,-z,now",
            "CMAKE_PREFIX_PATH": str(self._libraries),
            "CONTPROF_CUDA_INCLUDE": str(CUDA_HEADERS),
        }

    def _gather_libraries(self) -> Path:
        """A prefix of their own, as /usr/include would bring this machine's glibc with it."""
        prefix = fresh(TOOLS / f"libraries-{self.machine}")
        include, lib = fresh(prefix / "include"), fresh(prefix / "lib")
        for patterns in (*HEADERS.values(), ["doctest"]):
            for pattern in patterns:
                for path in Path("/usr/include").glob(pattern):
                    (include / path.name).symlink_to(path)
        root = Path("/") if self.machine == platform.machine() else self._foreign_packages()
        for name in ARCHIVES.values():
            (lib / name).symlink_to(root / f"usr/lib/{self.machine}-linux-gnu" / name)
        return prefix

    def _foreign_packages(self) -> Path:
        """Unpacks Debian's archives for another processor, and leaves this system as it is."""
        root = TOOLS / f"debian-{self.machine}"
        if not root.exists():
            work = fresh(TOOLS / "apt")
            fresh(work / "lists/partial")
            apt = ["apt-get", "-qq", f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
            apt += [
                f"-oAPT::{key}={self._debian_name}" for key in ("Architecture", "Architectures")
            ]
            run(*apt, "update")
            run(*apt, "download", *ARCHIVES, cwd=work)
            for package in work.glob("*.deb"):
                run("dpkg-deb", "--extract", package, work / "root")
            (work / "root").rename(root)
        return root
