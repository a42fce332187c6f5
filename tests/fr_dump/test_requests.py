"""A late token is divided among the phases of its request. tests/engines has the real engines."""

import json
import random
import shutil

import pytest

from support.browser import chromium, opened
from support.made_up_engine import Request, record
from support.made_up_recording import MS

AT = 5000 * MS


def usual():
    return [Request(f"usual{n}", n * 200 * MS) for n in range(20)]


def explain(box, *arguments):
    return json.loads(box.fr_dump(box.dump_dir, "--explain", "--json", *arguments).stdout)


def first(answer):
    return answer["findings"][0]["cause"], answer["findings"][0]["summary"]


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("earlier", [0, 1])
def test_a_token_behind_a_long_prompt_names_it_even_if_its_step_is_usual(box, lag, earlier):
    earlier = [Request("once", 4000 * MS, 880, 1)] * earlier
    pair = [Request("victim", AT, output=30), Request("long", AT + 100 * MS, 880)]
    record(box.dump_dir, usual() + earlier + pair, "victim", "itl", lag=lag)
    answer = explain(box)
    cause, summary = first(answer)
    assert cause == "prefill" and summary.startswith("behind the prefill of long (880 tokens), in")
    assert answer["findings"][0]["ms"] == pytest.approx(880 * MS / 1e6, rel=0.01)
    assert "request victim waited" in answer["summary"] and "next token" in answer["summary"]
    assert first(explain(box, "--request", "victim")) == first(answer)
    assert first(explain(box, "--request", "long"))[1].startswith("its own prefill (880 tokens)")


def test_prompts_that_share_a_step_share_its_time(box):
    record(box.dump_dir, [*usual(), Request("a", AT, 500), Request("b", AT, 1000)], "a")
    longer, own = explain(box)["findings"]
    assert longer["summary"].startswith("behind the prefill of b (1000 tokens)")
    assert own["summary"].startswith("its own prefill") and "500 tokens" in own["summary"]
    assert longer["ms"] == pytest.approx(2 * own["ms"], rel=0.1)


def test_a_request_that_no_engine_here_has_seen_is_not_explained_by_their_steps(box):
    record(box.folder / "other", [*usual(), Request("busy", AT, output=200)], "busy")
    record(box.dump_dir, burst(), "b11")
    next(box.dump_dir.glob("*-peer.frd")).unlink()
    shutil.move(next(box.folder.glob("other/*-peer.frd")), box.dump_dir)
    finding = explain(box)["findings"][0]
    assert finding["cause"] == "unknown" and "the engine that served it" in finding["advice"]


def burst():
    return usual() + [Request(f"b{n}", AT, output=40) for n in range(12)]


def test_a_burst_is_queued_with_the_engines_numbers_and_setting(box):
    record(box.dump_dir, burst(), "b11")
    answer = explain(box)
    assert first(answer) == ("queue", "queued: 4 of 4 sequences were running, and 8 were waiting")
    assert "--max-num-seqs" in answer["findings"][0]["advice"]
    assert [part["phase"] for part in answer["life"]] == ["queued", "prefill"]
    assert explain(box, "--request", "usual7")["verdict"] == "healthy"


@pytest.mark.parametrize("stalls", [[2000 * MS], [200 * MS] * 10])
def test_slow_steps_are_looked_into_even_for_a_request_that_was_queued(box, stalls):
    record(box.dump_dir, burst(), "b4", stalls=stalls)
    answer = explain(box)
    assert [finding["cause"] for finding in answer["findings"]][:2] == ["blocked", "queue"]
    assert "in the engine core (pid 200): sleeping in compact" in first(answer)[1]


def test_a_token_that_the_engine_had_made_is_late_in_the_front_end(box):
    record(box.dump_dir, [*usual(), Request("a", AT, output=90)], "a", "itl", blocked=900 * MS)
    assert first(explain(box))[1].startswith("sending its output")


@pytest.mark.parametrize("seed", range(6))
def test_the_phases_fill_the_wait_and_the_findings_add_up_to_its_extra_time(box, seed):
    chance = random.Random(seed)
    requests = usual() + [
        Request(
            f"r{n}", AT + chance.randrange(900) * MS, chance.choice([5, 300]), chance.randint(2, 40)
        )
        for n in range(16)
    ]
    wait = chance.choice(["ttft", "request"])
    late = max(requests, key=lambda request: request.arrives).id
    record(box.dump_dir, requests, late, wait, most=chance.randint(1, 6), lag=seed % 2)
    answer = explain(box)
    assert sum(part["ms"] for part in answer["life"]) == pytest.approx(answer["subject"]["ms"])
    assert 0.85 < sum(finding["ms"] for finding in answer["findings"]) / answer["extra_ms"] < 1.001


def test_the_report_opens_on_the_request_and_folds_the_views_with_no_data(box):
    record(box.dump_dir, burst(), "b11")
    box.fr_dump(box.dump_dir, "-o", report := box.folder / "report.html")
    with chromium() as browser, opened(browser, report) as page:
        assert page.locator("section[id]").nth(1).get_attribute("id") == "serving"
        text = page.locator("#serving").inner_text()
        assert (
            "Queued" in text and "Queue depth" in text and page.locator("#serving canvas").count()
        )
        assert not page.locator("#kernels .missing").is_visible()
        page.locator("#kernels summary").click()
        assert page.locator("#kernels .missing").is_visible()
