"""How fr-dump behaves on terminals, in pipes and when it is interrupted."""

import gzip
import os
import random
import re
import shlex
import signal
import subprocess

import pytest

from support.child import wait_for
from support.made_up_recording import MS, event, nested_ops, save
from support.sandbox import FR_DUMP
from support.terminal import OnTerminal

COLOUR = re.compile(r"\x1b\[[\d;]*m")
STATUS = re.compile(r"\r[^\r\n\x1b]*\x1b\[K")


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    slow = event("span", "request", 0, 200 * MS, id="a")
    events = [slow, *nested_ops(random.Random(0), 16, 200 * MS)]
    return save(tmp_path_factory.mktemp("manners"), events, slow)


def shown(box, *arguments, status=0, env=None):
    """Without any progress bar, which a busy machine can bring up."""
    with OnTerminal(box, FR_DUMP, *arguments, env=env) as terminal:
        text = terminal.read()
        assert terminal.popen.returncode == status, text
    return STATUS.sub("", text)


@pytest.mark.parametrize("flags", ["", "--explain", "--diff DUMP"])
def test_colour_is_only_for_terminals_that_want_it_and_changes_no_text(box, dump, flags):
    arguments = [dump, *(dump if word == "DUMP" else word for word in flags.split())]
    plain = box.fr_dump(*arguments).stdout
    coloured = shown(box, *arguments)
    assert "\x1b" not in plain and coloured != plain and COLOUR.sub("", coloured) == plain
    assert shown(box, *arguments, env={"NO_COLOR": ""}) == coloured
    for env in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        assert shown(box, *arguments, env=env) == plain
    assert "\x1b" not in shown(box, *arguments, "--json")
    shown(box, *arguments, "-o", "out.txt")
    assert (box.folder / "out.txt").read_text() == plain


@pytest.mark.parametrize("format", ["perfetto", "sqlite", "pprof", "frd"])
def test_binary_output_goes_down_a_pipe_but_not_to_a_terminal(box, dump, format):
    for output in ([], ["-o", "-"], ["-o", "/dev/stderr"]):
        assert "is a terminal; give -o a file" in shown(
            box, dump, "--to", format, *output, status=2
        )
    box.fr_dump(dump, "--to", format, "-o", "out")
    piped = subprocess.run([FR_DUMP, dump, "--to", format, "-o", "-"], capture_output=True)
    assert piped.stdout == (box.folder / "out").read_bytes() != b""


def test_the_name_tells_the_format(box, dump):
    for name, to in [
        ("t.pftrace", "perfetto"),
        ("t.pb", "pftrace"),
        ("t.pb.gz", "pprof"),
        ("T.JSON.GZ", "Chrome"),
        ("t.v2.db", "sqlite"),
        ("t.csv.gz", "csv"),
        ("t.folded", "folded"),
    ]:
        box.fr_dump(dump, "-o", name)
        box.fr_dump(dump, "--to", to, "-o", "plain")
        named, plain = (box.folder / name).read_bytes(), (box.folder / "plain").read_bytes()
        assert named == plain or gzip.decompress(named) == plain, name


def test_long_work_shows_a_bar_on_a_terminal_and_erases_it(box, dump):
    os.mkfifo(box.folder / "slow.json")
    command = [FR_DUMP, dump, "-o", "slow.json"]
    with OnTerminal(box, *command) as terminal, (box.folder / "slow.json").open("rb") as pipe:
        assert re.search(r"\r\[#* +\] +\d\d?% pass \d, [1-9]\d* events", terminal.read("events"))
        pipe.read()
        text = terminal.read()
    assert re.search(r"\r\x1b\[Kfr-dump: wrote slow.json; [^\r]*\n(\r.*\r\x1b\[K)?$", text)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_old_output_and_nothing_else(box, dump, number):
    old = box.folder / "out" / "trace.json"
    old.parent.mkdir()
    old.write_text("old")
    copies = [box.folder / f"{n}.frd" for n in range(400)]
    for copy in copies:
        os.link(dump, copy)
    process = box.launch("env", "--default-signal=INT", FR_DUMP, *copies, "-o", old)

    def has_written():
        with open(f"/proc/{process.pid}/io") as counters:
            return int(re.search(r"wchar: (\d+)", counters.read())[1]) > 0

    wait_for(has_written)
    process.popen.send_signal(number)
    process.wait(-number)
    assert (list(old.parent.iterdir()), old.read_text()) == ([old], "old")


@pytest.mark.parametrize("flags", ["", "--to chrome --max-size 50K", "--to sqlite", "--to frd"])
def test_a_full_disk_is_an_error_and_a_closed_pipe_is_not(box, dump, flags):
    reader, writer = os.pipe()
    os.close(reader)
    command = [FR_DUMP, dump, *flags.split()]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
    with open("/dev/full", "wb") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"No space" in result.stderr


def test_no_input_is_overwritten_under_any_name(box, dump):
    trace = box.chrome_file(dump)
    before = trace.read_bytes()
    os.link(trace, box.folder / "hard.json")
    (box.folder / "soft.json").symlink_to(trace)
    for tail in ["-o hard.json", "-o soft.json --json", "-o soft.json --explain", ">> hard.json"]:
        said = box.launch("sh", "-c", f"fr-dump {trace} {tail}").wait(2).stderr
        assert "would replace the input" in said
    assert trace.read_bytes() == before


def test_every_example_in_the_help_is_valid_usage(box):
    text = box.fr_dump("--help").stdout
    assert max(map(len, text.splitlines())) <= 100
    examples = [re.split(r"\s\s+", line.strip())[0] for line in text.splitlines()]
    examples = [example for example in examples if re.match("fr-dump( |$)", example)]
    assert len(examples) > 12
    for example in examples:
        if "--pid" not in example:
            box.fr_dump(*shlex.split(example)[1:], status=1)  # its input is missing
