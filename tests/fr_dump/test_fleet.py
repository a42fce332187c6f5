"""--incidents, and the table of findings, over the folders of many hosts."""

import json
import shutil

import pytest

import contprof
from support.child import wait_for

PROGRAM = """
    def fetch(): time.sleep(0.3)
    def count(): sum(range(20_000_000))
    contprof.start(latency_ms=60, after_s=0, cooldown_s=0)
    for number, name in enumerate(sys.argv[1:], 1):
        with contprof.span("request"):
            globals()[name]()
        wait_for_dumps(number)
"""


@pytest.fixture(scope="module")
def bucket(module_box):
    """One host has only the JSON of its incidents, and the other only their dumps."""
    bucket = module_box.folder / "bucket"
    for host, explain, work in ("a", "on", ["fetch", "count"]), ("b/job", "off", ["fetch"]):
        env = {"CONTPROF_DUMP_DIR": bucket / host, "CONTPROF_EXPLAIN": explain}
        module_box.run(PROGRAM, *work, env=env | {"CONTPROF_LABELS": f"zone={host[0]}, model=m"})
    wait_for(lambda: len([*bucket.glob("a/*.json")]) == 2)
    for dump in bucket.glob("a/*.frd"):
        dump.unlink()
    return bucket


def listed(box, *folders):
    return json.loads(box.fr_dump(*folders, "--incidents", "--json").stdout)


def test_incidents_are_listed_in_order_and_counted(box, bucket):
    answer = listed(box, bucket)
    assert [row["labels"]["zone"] for row in answer["incidents"]] == ["a", "a", "b"]
    assert answer["by_cause"]["blocked"] == 2 and sum(answer["by_cause"].values()) == 3
    assert sum(n for line, n in answer["by_line"].items() if line.startswith("fetch (")) == 2
    assert answer["by_label"] == {"model=m": 3, "zone=a": 2, "zone=b": 1}
    assert "3 incidents, by cause" in box.fr_dump(bucket, "--incidents").stdout


def test_copies_count_once_and_a_damaged_file_is_named(box, bucket):
    copy = shutil.copytree(bucket, box.folder / "copy")
    (copy / "contprof-h-incident-1f.json").write_text('{"verdict": ')
    (copy / "notes.json").write_text("{}")
    assert len(listed(box, bucket, copy)["incidents"]) == 3
    (warning,) = box.fr_dump(copy, "--incidents").stderr.splitlines()
    assert "contprof-h-incident-1f.json" in warning and "left out" in warning
    assert "does not exist" in box.fr_dump("nowhere", "--incidents", status=1).stderr


def test_findings_are_a_table_that_duckdb_can_query_as_parquet(box, bucket):
    duckdb = pytest.importorskip("duckdb")
    file = contprof.load(bucket, incidents=True).findings.to_parquet(box.folder / "f.parquet")
    query = "select labels->>'zone' from read_parquet(?) where position = 1 and function = 'fetch'"
    assert sorted(duckdb.execute(query, [str(file)]).fetchall()) == [("a",), ("b",)]


def test_a_dumps_table_has_what_explain_says_unless_it_is_filtered(box, bucket):
    folder = bucket / "b" / "job"
    said = json.loads(box.fr_dump(folder, "--explain", "--json").stdout)["findings"]
    rows = contprof.load(folder).findings
    assert [(row.cause, row.summary) for row in rows] == [(f["cause"], f["summary"]) for f in said]
    assert len(contprof.load(folder, category="span").findings) == 0
