"""fr-dump --diff."""

import json
import re

import pytest

from support.dump_file import OVERLAPPING, UNFINISHED
from support.made_up_recording import MS, STREAM, US, event, save


def training(steps, mm_us, relus, gemm_us, extra, with_steps=True):
    events = [event("op", "aten::init", 0, 9 * MS)]
    for number in range(steps):
        at = (number + 1) * 10 * MS
        if with_steps:
            events.append(event("step", "step", at, at + 10 * MS, number=number, flags=OVERLAPPING))
        events.append(event("op", "aten::mm", at, at + mm_us * US))
        starts = range(at + 5 * MS, at + 5 * MS + relus * 20 * US, 20 * US)
        events += [event("op", "aten::relu", start, start + 10 * US) for start in starts]
        events.append(event("op", extra, at + 8 * MS, at + 8 * MS + US))
        launch = at + 9 * MS
        events.append(
            event("cuda_call", "cudaLaunchKernel", launch, launch + US, number=number + 1)
        )
        late = at + 11 * MS  # after its step has ended
        events.append(event("kernel", "_Z4gemmv", late, late + gemm_us * US, STREAM, number + 1))
    return events


@pytest.fixture
def pair(box):
    before = training(4, mm_us=500, relus=2, gemm_us=300, extra="old")
    after = training(10, mm_us=400, relus=30, gemm_us=600, extra="new\x1b[2J")
    return save(box.folder / "a", before), save(box.folder / "b", after)


def diff(box, *arguments):
    return json.loads(box.fr_dump("--diff", *arguments, "--json").stdout)


def ms(us):
    return pytest.approx(us * US / 1e6)


def test_runs_of_different_lengths_are_compared_per_step(box, pair):
    for inputs in (pair, list(map(box.chrome_file, pair))):
        result = diff(box, *inputs)
        assert (result["per_step"], result["a"]["steps"], result["b"]["steps"]) == (True, 4, 10)
        assert [(op["name"], op["change_ms"], op["only_in"]) for op in result["ops"]] == [
            ("aten::relu", ms(280), None),
            ("aten::mm", ms(-100), None),
            ("new\x1b[2J", ms(1), "b"),
            ("old", ms(-1), "a"),
            ("aten::init", 0, None),
        ]
        assert result["ops"][0]["b"] == {
            "count": 300,
            "total_ms": ms(3000),
            "mean_ms": ms(10),
            "count_per_step": 30,
            "ms_per_step": ms(300),
        }
        (gemm,) = result["kernels"]
        assert (gemm["name"], gemm["change_ms"]) == ("gemm()", ms(300))
        assert gemm["change_percent"] == pytest.approx(100)


def test_the_text_leads_with_the_largest_change(box, pair):
    text = box.fr_dump(*pair, "--diff").stdout
    of_ops = text[text.index("Ops (times") :]
    rows = [re.split(r"\s\s+", line.strip()) for line in of_ops.splitlines() if "aten::" in line]
    assert rows[0] == [
        *("+287 us", "x15", "20.5 us", "307 us", "2", "30", "10.2 us", "10.2 us", "aten::relu")
    ]
    assert rows[1][:2] == ["-102 us", "-20%"]
    assert "only in B" in text and "4 steps of 10.2 ms" in text and "\x1b" not in text


def test_without_steps_on_both_sides_totals_are_compared(box, pair):
    hanging = event("op", "aten::mm", 90 * MS, 99 * MS, flags=UNFINISHED)._replace(lane="open")
    plain = save(box.folder, [*training(2, 500, 2, 300, "old", with_steps=False), hanging])
    result = diff(box, pair[0], plain)
    assert (result["per_step"], result["b"]["notes"]) == (
        False,
        ["leaves out 1 unfinished or clipped"],
    )
    assert (result["ops"][0]["name"], result["ops"][0]["change_ms"]) == ("aten::mm", ms(-1000))


def test_only_the_time_with_detail_is_counted(box, pair):
    """Or long ops, which the overview holds for longer, would seem to have grown."""
    events = training(10, mm_us=2000, relus=2, gemm_us=300, extra="old")
    held_ns = 35 * MS
    since = max(e.end_ns for e in events) - held_ns
    coverage = {"held_s": {"detail": held_ns / 1e9}, "lost": {"detail_overwritten": 9}}
    held = [e for e in events if e.lane != "detail" or e.start_ns >= since]
    result = diff(box, save(box.folder / "c", events), save(box.folder, held, coverage=coverage))
    assert result["b"]["steps"] == 3 and "short ops are held" in result["b"]["notes"][0]
    assert [op["change_ms"] for op in result["ops"]] == pytest.approx([0] * 4)


def test_a_selection_applies_to_both_sides(box, pair):
    result = diff(box, *pair, "--name", "new*")
    assert [(op["only_in"], op["change_ms"]) for op in result["ops"]] == [("b", ms(1))]
    assert "nothing matches" in box.fr_dump("--diff", *pair, "--name", "x", status=1).stderr
    assert "two recordings" in box.fr_dump("--diff", pair[0], status=2).stderr
    assert "would replace" in box.fr_dump("--diff", *pair, "-o", pair[1], status=2).stderr
