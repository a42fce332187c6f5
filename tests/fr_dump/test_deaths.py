"""A crash or a kill is the first finding, in real processes."""

import json
import signal

import pytest

SECRET = "patient-4711"


def first_finding(box, *flags):
    return json.loads(box.fr_dump(box.dump_dir, "--explain", "--json", *flags).stdout)["findings"][
        0
    ]


def all_that_is_dumped(box):
    return box.chrome_file().read_text()


FAILING = """
    def load():
        raise {error}
    contprof.start({options})
    with contprof.span("epoch"):
        load()
"""


@pytest.mark.parametrize(
    ("error", "says", "look_at"),
    [
        (f"KeyError('{SECRET}')", "died of KeyError in load", "code"),
        (f"OSError(5, '{SECRET}')", "EIO", "host"),
        (f"RuntimeError('CUDA error: device-side assert {SECRET}')", "device-side assert", "code"),
        (f"RuntimeError('{SECRET}: uncorrectable ECC error')", "uncorrectable ECC error", "host"),
        (f"RuntimeError('Expected to have finished reduction {SECRET}')", "reduction", "code"),
    ],
)
def test_a_failure_is_told_apart_without_the_programs_text(box, error, says, look_at):
    box.run(FAILING.format(error=error, options=""), status=1)
    finding = first_finding(box)
    assert finding["cause"] == "crash"
    assert says in finding["summary"]
    assert finding["advice"].startswith(f"look at the {look_at}")
    assert "epoch" in finding["evidence"]
    assert SECRET not in all_that_is_dumped(box)


def test_exception_text_keeps_the_whole_message(box):
    message = f"{SECRET} " + "x" * 600 + " \x1b[2J the end"
    box.run(FAILING.format(error=f"KeyError({message!r})", options="exception_text=True"), status=1)
    assert "the end" in all_that_is_dumped(box)
    text = box.fr_dump(box.dump_dir, "--explain").stdout
    assert SECRET in text
    assert "\x1b" not in text


def test_a_full_device_is_named_by_its_errno(box):
    box.run(
        """
        def save():
            with open("/dev/full", "wb", buffering=0) as file:
                file.write(b"x")
        contprof.start()
        save()
        """,
        status=1,
    )
    assert "ENOSPC: No space left on device) in save" in first_finding(box)["summary"]


def test_a_bus_error_names_the_line_and_the_mapped_file(box):
    box.run(
        """
        import mmap
        def touch(view):
            return view[5000]
        contprof.start()
        with open("table.bin", "w+b") as file:
            file.truncate(8192)
            view = mmap.mmap(file.fileno(), 8192)
            file.truncate(0)
            touch(view)
        """,
        status=-signal.SIGBUS,
    )
    finding = first_finding(box)
    assert "died of SIGBUS, a bus error, in touch" in finding["summary"]
    assert "table.bin beyond its end" in finding["evidence"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_starts_recording_itself_dumps_its_exception(box, method):
    result = box.run(
        """
        import multiprocessing, traceback
        def serve():
            contprof.start()
            try:
                raise KeyError
            except KeyError:
                traceback.print_exc()  # the program's own report is no crash
            raise ValueError
        if __name__ == "__main__":
            worker = multiprocessing.get_context(sys.argv[1]).Process(target=serve)
            worker.start()
            worker.join()
            report(status=worker.exitcode)
        """,
        method,
    )
    assert result.values["status"] == 1
    assert "\nValueError\n" in result.stderr
    assert len(box.dumps()) == 1
    assert "died of ValueError in serve" in first_finding(box)["summary"]


def test_a_survivor_dumps_a_killed_process_at_once(box):
    result = box.run(
        """
        import multiprocessing, signal
        def decode(ready):
            with contprof.span("decode"):
                time.sleep(1.2)  # until its parent has noticed it
                ready.set()
                time.sleep(60)
        contprof.start()
        ready = multiprocessing.Event()
        worker = multiprocessing.Process(target=decode, args=(ready,))
        worker.start()
        ready.wait()
        os.kill(worker.pid, signal.SIGKILL)
        wait_for(lambda: sum(n.endswith(".frd") for n in os.listdir(sys.argv[1])) == 2
                 if os.path.isdir(sys.argv[1]) else False)
        report(pid=worker.pid)
        """,
        box.dump_dir,
    )
    finding = first_finding(box)
    assert finding["cause"] == "killed"
    assert f"(pid {result.values['pid']}) was killed by SIGKILL in decode" in finding["summary"]
    assert "sent it SIGKILL" in finding["evidence"]


def test_the_summary_fits_a_screen_and_starts_with_the_finding(box):
    box.run(FAILING.format(error="KeyError", options=""), status=1)
    short, full = (box.fr_dump(box.only_dump(), *flags).stdout for flags in ([], ["--full"]))
    assert "died of KeyError in load" in short.splitlines()[0]
    assert len(short.splitlines()) <= 24
    assert len(short) < len(full)


def test_hooked_builtins_behave_as_before(box):
    result = box.run(
        """
        import pickle, posix
        names = "stat access open mkdir listdir scandir kill killpg waitpid _exit".split()
        def look():
            functions = [getattr(posix, name) for name in names]
            errors = []
            for call in (lambda: os.stat("absent"), lambda: os.stat(), lambda: os.kill("1", 0),
                         lambda: os.waitpid(1, 0), lambda: os.mkdir("."), lambda: os.listdir(3.5)):
                try:
                    call()
                except Exception as error:
                    errors.append(repr(error))
            return [
                [(id(f), hash(f), repr(f), f.__doc__, pickle.dumps(f).hex()) for f in functions],
                errors,
                [os.stat in os.supports_fd, os.open in os.supports_dir_fd],
                os.stat(path=".", follow_symlinks=False).st_ino,
            ]
        before = look()
        contprof.start()
        report(before=before, after=look())
        """
    )
    assert result.values["after"] == result.values["before"]
    assert len(result.values["after"][1]) == 6
