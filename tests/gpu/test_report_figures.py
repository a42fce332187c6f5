"""The report of real GPU traces has the figures that come with them."""

import re

import pytest
from gpu.test_replay import ABSENT, NAMES, REAL_TRACES, run_replay

from support.browser import chromium, figures, opened, report_data, table
from support.made_up_report import report_of


def published(name: str) -> dict[str, int]:
    """The trace's row in the README beside it, in µs, without what is in brackets."""
    stem = re.escape(name.removesuffix(".json.gz"))
    row = re.search(rf"^\| {stem} \|(.*)", (REAL_TRACES / "README.md").read_text(), re.MULTILINE)
    cells = re.sub(r"\(.*?\)|,", "", row[1]).split("|")
    keys = ("kernel_count", "kernel_ms", "span_ms", "idle_ms", "compute_ms")
    return {key: int(cell) for key, cell in zip(keys, cells, strict=False) if cell.strip()}


def assert_published(gpu: dict, name: str):
    (device,) = gpu["devices"]["rows"]
    expected = published(name)
    assert gpu["kernel_count"] == expected.pop("kernel_count")
    ours = {key: 1000 * (gpu | device)[key] for key in expected}
    assert ours == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("way", ["replayed", "imported"])
@pytest.mark.parametrize("name", NAMES or [ABSENT])
def test_breakdown_and_kernels(box, name, way):
    recording = REAL_TRACES / name
    if way == "replayed":
        recording = box.folder / "replayed.frd"
        run_replay(box, REAL_TRACES / name, recording)
    gpu = report_data(report_of(box, recording))["processes"]["rows"][0]["gpu"]
    assert_published(gpu, name)
    assert sum(row["count"] for row in gpu["kernels"]["rows"]) == gpu["kernel_count"]
    assert sum(row["total_ms"] for row in gpu["kernels"]["rows"]) == pytest.approx(gpu["kernel_ms"])
    assert_published(box.summary(recording)["gpu"], name)


@pytest.mark.parametrize("folder", ["two-ranks"] if NAMES else [ABSENT])
def test_the_page_shows_them(box, folder):
    with chromium() as browser, opened(browser, report_of(box, REAL_TRACES / folder)) as page:
        assert [row["Process"] for row in table(page, "ranks")] == ["rank 0", "rank 1"]
        for rank in (0, 1):
            page.select_option("nav select", f"rank {rank}")
            expected, shown = published(f"{folder}/rank-{rank}"), figures(page, "kernels")
            assert shown["Kernels"] == f"{expected['kernel_count']:,}"
            for label in ("Idle", "Compute"):
                assert shown[label] == f"{expected[f'{label.lower()}_ms'] / 1000:.0f} ms"
            assert table(page, "kernels")[0]["Kernel"].startswith("ncclKernel_SendRecv")
