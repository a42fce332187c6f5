"""The manual is true: its links lead somewhere, its output is real, and it has every option."""

import re

import pytest

from support.surface import ROOT, flags_in

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
SESSIONS = {
    page.stem: "".join(blocks).splitlines()
    for page in PAGES
    if (blocks := re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
}
# Times, sizes, counts and ids differ from run to run. A line's number follows a colon, and stays.
VARYING = re.compile(r"\b[0-9a-f]{16}\b|(?<![:\d])\d[\d.]*( (us|ms|s|[KMG]iB)\b)?")


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def long_flags(help_text):
    return {flag[2:] for flag in flags_in(help_text) if flag.startswith("--")} - {"help"}


def test_each_option_has_one_row(box):
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/options.md").read_text(), re.MULTILINE)
    flags = long_flags(box.contprof("run", "--help").stdout)
    assert sorted(rows) == sorted(flag.replace("-", "_") for flag in flags)


def test_each_flag_of_fr_dump_is_described(box):
    described = re.findall(r"`--([-\w]+)", (ROOT / "docs/fr-dump.md").read_text())
    assert long_flags(box.fr_dump("--help").stdout) - set(described) == {"version"}


def shape_of(line):
    return " ".join(VARYING.sub("N", line).split())


def missing_lines(box, session, folder):
    """Those that the page shows and its commands do not print. `...` ends a shortened line."""
    folder.mkdir()
    (folder / "examples").symlink_to(ROOT / "examples")
    commands = [line.removeprefix("$ ") for line in session if line.startswith("$ ")]
    # The pipe stays open until the process that explains an incident has ended too.
    script = "\n".join([f"cd {folder.name}; {{", *commands, "} 2>&1 | cat"])
    defaults = dict.fromkeys(["CONTPROF_DUMP_DIR", "CONTPROF_BUFFER", "CONTPROF_EXPLAIN"])
    output = box.launch("bash", "-c", script, env=defaults).wait(timeout_s=600).stdout
    printed = [shape_of(line) for line in output.splitlines()]

    def is_printed(line):
        start = shape_of(line.removesuffix("..."))
        return any(one.startswith(start) for one in printed) if "..." in line else start in printed

    return [line for line in session if not line.startswith("$ ") and not is_printed(line)], output


@pytest.mark.parametrize("page", SESSIONS)
def test_the_output_that_a_page_shows_is_real(box, page):
    # A busy machine adds troubles of its own, which are then rightly what is explained.
    for attempt in range(3):
        missing, output = missing_lines(box, SESSIONS[page], box.folder / f"attempt{attempt}")
        if not missing:
            break
    assert missing == [], output
