"""fr-dump --since, --until and --last."""

import json
import random
import re
import shutil
from datetime import datetime, timedelta, timezone

import lz4.frame
import msgpack
import pytest

from support.chrome_trace import assert_strictly_nested, parse_trace, slices
from support.dump_file import TRAILER_START
from support.perfetto_import import Perfetto

BERLIN = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
PROGRAM = """
    import torch
    contprof.start(stream_dir="stream", stream_max="4MiB", buffer="128MiB")
    x = torch.ones(1)
    with contprof.span("outer"), contprof.span("inner"):
        for number in range(60):
            with contprof.span("request", id=number):
                for _ in range(400):
                    x.sin()
                for _ in range(4):
                    contprof.mark("filler", text=os.urandom(120).hex(), more=os.urandom(120).hex())
                time.sleep(0.08)
    contprof.dump()
"""


@pytest.fixture(scope="module")
def recorded(module_box):
    module_box.run(PROGRAM)
    return {"stream": module_box.folder / "stream", "dump": module_box.only_dump()}


def trace_of(box, *arguments):
    return parse_trace(box.fr_dump(*arguments, "--to", "chrome").stdout)


def ranges(trace):
    base = trace["baseTimeNanoseconds"]
    found = slices(trace, "cpu_op", "user_annotation")
    return sorted(
        (s.name, base + s.start_ns, base + s.end_ns, *map(s.args.__contains__, MARKS))
        for s in found
    )


MARKS = ["clipped_start", "clipped_end"]


@pytest.mark.parametrize("kind", ["stream", "dump"])
def test_a_cut_is_the_whole_clipped_to_its_range(box, recorded, kind):
    whole = ranges(trace_of(box, recorded[kind]))
    _, begin, end, *_ = next(one for one in whole if one[0] == "inner")
    chance = random.Random(1)
    for _ in range(4):
        since, until = sorted(chance.randrange(begin, end, 16) for _ in range(2))
        trace = trace_of(box, recorded[kind], "--since", str(since), "--until", str(until))
        assert_strictly_nested(trace)
        assert ranges(trace) == sorted(
            (name, max(start, since), min(stop, until), start < since, stop > until)
            for name, start, stop, *_ in whole
            if stop > since and start < until
        )


def test_ranges_that_span_a_cut_keep_their_order_and_a_saved_cut_is_the_same(box, recorded):
    cut = [recorded["dump"], "--since", "-3s", "--until", "-2.5s"]
    saved = box.folder / "cut.frd"
    box.fr_dump(*cut, "--to", "frd", "-o", saved)
    direct, again = json.loads(box.fr_dump(*cut, "--json").stdout), box.summary(saved)
    assert direct["end_ns"] == direct["trigger"]["time_ns"] - 2_500_000_000
    assert direct | {"file": ""} == again | {"file": ""}
    with Perfetto(box.chrome_file(saved)) as perfetto:
        assert perfetto.problems() == []
        rows = perfetto.query("select name, depth from slice where name in ('outer', 'inner')")
    assert {row["name"]: row["depth"] for row in rows} == {"outer": 0, "inner": 1}


def test_only_the_files_of_the_range_are_read(box, recorded):
    folder = shutil.copytree(recorded["stream"], box.folder / "copy")
    whole = box.summary(folder)
    for cut, unneeded in [
        (["--until", str(whole["parts"][0]["begin_ns"] + 10**8)], -1),
        (["--last", "100ms"], 0),
    ]:
        expected = trace_of(box, folder, *cut)["traceEvents"]
        for lane in ["overview", "detail"]:
            path = sorted(folder.glob(f"*-{lane}.frd"))[unneeded]
            began = datetime.strptime(path.name.split("-")[-3], "%Y%m%dT%H%M%S.%f%z").timestamp()
            if unneeded == 0 or began > whole["begin_ns"] / 1e9 + 2.5:
                path.write_text("damaged")
        result = box.fr_dump(folder, *cut, "--to", "chrome")
        assert parse_trace(result.stdout)["traceEvents"] == expected and result.stderr == ""
        assert "is not a contprof dump" in box.fr_dump(folder).stderr
        shutil.copytree(recorded["stream"], folder, dirs_exist_ok=True)


def test_the_summary_says_which_part_has_only_the_overview(box, recorded):
    folder = shutil.copytree(recorded["stream"], box.folder / "copy")
    min(folder.glob("*-detail.frd")).unlink()
    first, second = box.summary(folder)["parts"]
    assert (first["held"], second["held"]) == ("overview only", "overview and detail")
    held = ["--since", str(second["begin_ns"])]
    assert ranges(trace_of(box, folder, *held)) == ranges(trace_of(box, recorded["stream"], *held))
    assert re.search(r"overview only: .*\n +overview and detail: ", box.fr_dump(folder).stdout)
    assert [gap.name for gap in slices(trace_of(box, folder), "loss")] == ["overview only"]


def ns(text):
    time = datetime.fromisoformat(text).replace(tzinfo=timezone.utc)
    return (time - datetime.fromtimestamp(0, timezone.utc)) // timedelta(microseconds=1) * 1000


@pytest.fixture(scope="module")
def long_dump(tmp_path_factory):
    """A year of nothing, which ends on 2025-03-14 at 12:00 UTC, an hour after its trigger."""
    end = ns("2025-03-14 12:00")
    header = {"format": "contprof", "version": 1, "end_ns": end}
    header["trigger"] = {"kind": "call", "time_ns": end - 3600 * 10**9}
    held = {"begin_ns": ns("2024-03-14 12:00"), "end_ns": end}
    data = lz4.frame.compress(msgpack.packb(header))
    footer = lz4.frame.compress(msgpack.packb({"type": "footer", "checkpoint": held}))
    path = tmp_path_factory.mktemp("long") / "year.frd"
    path.write_bytes(data + footer + TRAILER_START + len(data).to_bytes(8, "little"))
    return path


def range_of(box, dump, *arguments):
    (part,) = json.loads(box.fr_dump(dump, *arguments, "--json", env=BERLIN).stdout)["parts"]
    return part["begin_ns"], part["end_ns"]


TIMES = {
    "2025-03-13 02:12": """
        2025-03-13T02:12Z | 2025-03-13 03:12 | 2025-03-13T03:12:00 | 2025-03-13 02:12:00 UTC
        2025-03-13T04:12+02:00 | 2025-03-13T04:12:00+0200 | 2025-03-13 04:12 +02 | 2025/3/13 3:12
        2025-03-12 21:12 -05:00 | 2025-03-13 07:42 UTC+5:30 | 20250313T021200Z | 202503130312
        20250313-031200 | Thu Mar 13 03:12:00 CET 2025 | Thu 13 Mar 2025 03:12:00 AM CET
        Wed Mar 12 19:12:00 PDT 2025 | Thu Mar 13 05:12:00 +03 2025 | Mar 13 03:12:00
        Thu, 13 Mar 2025 02:12:00 GMT | [13/Mar/2025:02:12:00 +0000] | 03-13 03:12:00
        I0313 03:12:00.000000 | March 13th, 2025 at 3:12 a.m. | 13/03/2025 03:12 | 13-Mar-2025 3:12
        3/13/2025, 3:12:00\u202fAM | 13.03.2025 03:12 | 2025-03-13 02:12:00 +0000 UTC
        "2025-03-13 03:12" | 1741831920 | @1741831920 | 1741831920000 | 1741831920000000
        1741831920000000000""",
    "2025-03-13 02:12:30.250": """
        2025-03-13T02:12:30.25Z | 2025-03-13 03:12:30,250 | 20250313T021230.250Z | 1741831950.25
        1741831950250""",
    "2024-07-01 10:00": "2024-07-01 12:00 | Jul 1 12pm | 1 July 2024 noon | 2024-07-01 12:00 CEST",
    "2025-03-12 23:00": "2025-03-13 | 20250313 | 13 March 2025 | 2025-03-13 12:00am",
    "2025-03-14 02:12": "03:12 | 3:12am | 3:12 AM | 03:12:00 | 02:12Z | 02:12 UTC | 04:12+02:00",
    "2025-03-13 14:12": "15:12 | 3:12pm",
    "2025-03-14 10:59:30": "-30s | -30 | -0.5m | \u221230s | -30000ms",
    "2025-03-14 11:01:02": "+62s | +1m2s",
}


@pytest.mark.parametrize("meant", TIMES)
def test_times_are_read_as_people_write_them(box, long_dump, meant):
    forms = [form.strip(" ") for form in re.split(r"[|\n]", TIMES[meant].strip())]
    found = {form: range_of(box, long_dump, "--since", form)[0] for form in forms}
    assert found == dict.fromkeys(forms, ns(meant))


def test_each_end_of_a_range_is_read_beside_the_other(box, long_dump):
    for arguments, since, until in [
        (["--since", "12:59", "--until", "13:05"], "03-14 11:59", "03-14 12:00"),
        (["--since", "23:59", "--until", "00:01"], "03-13 22:59", "03-13 23:01"),
        (["--since", "2025-01-05 03:12", "--until", "03:13"], "01-05 02:12", "01-05 02:13"),
        (["--since", "03:12", "--until", "2025-01-05 03:13"], "01-05 02:12", "01-05 02:13"),
        (["--since=-1m", "--until=+1m"], "03-14 10:59", "03-14 11:01"),
        (["--last", "5 min"], "03-14 11:55", "03-14 12:00"),
        (["--last", "60", "--until", "0"], "03-14 10:59", "03-14 11:00"),
    ]:
        assert range_of(box, long_dump, *arguments) == (ns(f"2025-{since}"), ns(f"2025-{until}"))


def test_a_range_without_data_says_what_there_is(box, long_dump):
    days = {(datetime.now(timezone.utc) - timedelta(1)).date()}
    error = box.fr_dump(long_dump, "--since", "yesterday 03:12 UTC", status=1).stderr
    days.add((datetime.now(timezone.utc) - timedelta(1)).date())
    assert any(f"since {day} 03:12:00.000 UTC" in error for day in days)
    assert "from 2024-03-14 12:00:00.000 UTC to 2025-03-14 12:00:00.000 UTC" in error


def test_wrong_and_ambiguous_times_are_refused_with_the_mend(box, long_dump):
    for arguments, mend in [
        (["--since", "03/04/2025"], "write 2025-03-04 or 2025-04-03"),
        (["--since", "13/03/25 03:12"], "write it as 2026-03-04"),
        (["--since", "2025-03-13 03:12 IST"], "write a zone as"),
        (["--since", "2024-10-27 02:30"], "comes twice"),
        (["--since", "2024-03-31 02:30"], "is skipped"),
        (["--since", "2025-02-30"], "no valid date"),
        (["--since", "25:00"], "no valid time"),
        (["--since", "13:00pm"], "no valid time"),
        (["--since", "monday 03:12"], "needs a date"),
        (["--since", "30s"], "write -30s or +30s"),
        (["--since", "0312"], "such as 03:12"),
        (["--since", "03:12 03:13"], "such as 03:12"),
        (["--until", ""], "such as 03:12"),
        (["--since", "03:13", "--until", "03:12"], "must be earlier"),
        (["--last", "soon"], "such as 30s"),
        (["--last", "1s", "--since", "-2s"], "excludes"),
    ]:
        assert mend in box.fr_dump(long_dump, *arguments, status=2, env=BERLIN).stderr, arguments
