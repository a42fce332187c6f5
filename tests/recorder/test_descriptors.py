"""The program's descriptors, its stderr, its /dev/shm and its address space are its own."""

import os
import sys

import pytest

from support.namespaces import contained
from support.sandbox import CONTPROF

# As Docker's profile does before Linux 5.9.
NO_OWN_TABLES = """
    #define _GNU_SOURCE
    #include <errno.h>
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    __attribute__((constructor)) static void forbid(void) {
      struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, 436, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_unshare, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM)};
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, steps});
    }
"""


def test_the_program_never_sees_a_descriptor_of_ours(box):
    result = box.run("""
        import signal

        def lowest_free():
            os.close(number := os.dup(0))
            return number

        before = lowest_free()
        contprof.start(stream_dir="stream", sample_hz=1000, on_dump="true")
        seen = set()
        while contprof.stats()["dumps"]["written"] < 3:
            os.kill(os.getpid(), signal.SIGUSR2)
            seen.update(lowest_free() for _ in range(5000))
        report(before=before, seen=list(seen), open=len(os.listdir("/proc/self/fd")) - 1)
    """)
    assert result.values == {"before": 3, "seen": [3], "open": 3}


def test_dumps_go_on_when_the_program_has_closed_or_used_up_its_descriptors(box):
    result = box.run("""
        import resource, subprocess

        contprof.start()
        os.closerange(3, 1024)
        report(outside=subprocess.call(["fr-dump", "--pid", str(os.getpid()), "-o", "out.json"]))
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for number in range(3, 64):
            os.dup2(0, number)
        report(dumped=contprof.dump() is not None)
    """)
    assert result.values == {"outside": 0, "dumped": True}


@pytest.mark.parametrize("shares_table", [False, True])
def test_closed_standard_descriptors_stay_closed(box, shares_table):
    code = """
        contprof.start(on_dump="echo hook >&2; cp {path} copy")
        contprof.dump()
        wait_for(lambda: os.path.exists("copy"))
        wait_for(lambda: not any(os.path.lexists(f"/proc/self/fd/{n}") for n in range(3)))
    """
    env = {"LD_PRELOAD": box.library("old.so", NO_OWN_TABLES)} if shares_table else {}
    box.launch(
        "sh", "-c", '"$@" <&- >&- 2>&-', "sh", sys.executable, box.script(code), env=env
    ).wait()
    assert box.read().trigger["kind"] == "call"


def test_lines_follow_a_redirected_stderr_but_stay_out_of_a_file_that_got_its_number(box):
    box.run("""
        contprof.start(on_dump="echo hook >&2; touch ran-$(basename {path})")

        def dump():
            name = contprof.dump().name
            wait_for(lambda: os.path.exists(f"ran-{name}"))

        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 2)
        dump()
        os.close(2)
        data = open("data", "w")
        assert data.fileno() == 2
        dump()
    """)
    first, second = (box.folder / "log").read_text().splitlines()
    assert first.startswith("contprof: wrote a dump") and second == "hook"
    assert (box.folder / "data").read_text() == ""


def test_a_full_stderr_holds_up_nothing_and_gets_its_lines_later(box):
    result = box.run("""
        import contextlib

        reader, writer = os.pipe2(os.O_NONBLOCK)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writer, bytes(4096))
        os.set_blocking(writer, True), os.set_blocking(reader, True)
        os.dup2(writer, 2)
        contprof.start(buffer="1MiB")
        report(dumps=len({contprof.dump() for _ in range(70)}))
        text = b""
        while b"were dropped" not in text:
            text += os.read(reader, 1 << 20)
        while text.count(b"wrote a dump") < 64:
            text += os.read(reader, 1 << 20)
        report(counted=b"contprof: 6 lines were dropped" in text)
    """)
    assert result.values == {"dumps": 70, "counted": True}


@pytest.mark.parametrize("options", ["", "buffer='2MiB'", "ring_dir='/dev/shm/new/folder'"])
def test_a_small_shared_memory_is_left_whole_and_the_cost_is_said_once(box, options):
    code = f"""
        import subprocess
        contprof.start({options}), contprof.start(sample_hz=50)
        space = os.statvfs("/dev/shm")
        outside = subprocess.call(["fr-dump", "--pid", str(os.getpid()), "-o", "out.json"])
        report(used=space.f_blocks - space.f_bfree, outside=outside)
    """
    setup = "mount -t tmpfs -o size=512m none /dev/shm"
    command = contained(sys.executable, box.script(code), setup=setup)
    result = box.launch(*command, env={"CONTPROF_RING_DIR": None}).wait()
    assert result.values == {"used": 0, "outside": 0}
    assert sum("will not outlive a SIGKILL" in line for line in result.warnings) == 1


def test_address_space_grows_by_the_ring_and_one_arena_even_after_a_dump_of_the_job(box):
    code = """
        import subprocess

        def size(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0]) >> 10

        before = size("VmSize:")
        contprof.start(buffer="128MiB", stream_dir="stream")
        peer = "import contprof; contprof.start(buffer='256MiB'); print(flush=True); input()"
        with subprocess.Popen([sys.executable, "-c", peer], stdin=-1, stdout=-1) as child:
            child.stdout.readline()
            contprof.dump()
            child.communicate(b"\\n")
        report(grown=size("VmPeak:") - before)
    """
    assert 128 <= box.run(code).values["grown"] < 128 + 64 + 48


def test_a_pools_workers_are_helpers(box):
    pytest.importorskip("joblib")
    code = """
        import joblib, torch.multiprocessing

        def buffer(_):
            import contprof
            contprof.mark("work")
            return contprof.stats()["buffer"] >> 20

        report(loky=joblib.Parallel(2)(joblib.delayed(buffer)(n) for n in range(2)))
        with torch.multiprocessing.get_context("fork").Pool(2) as pool:
            report(torch=pool.map(buffer, range(2)))
    """
    pytest.importorskip("torch")
    result = box.launch(CONTPROF, "run", "--", sys.executable, box.script(code)).wait()
    assert result.values == {"loky": [4, 4], "torch": [4, 4]}
    assert not os.listdir(box.ring_dir) and box.dumps() == []
