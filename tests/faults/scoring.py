"""Compares the findings of `fr-dump --explain --json` with a program's own truth."""

import itertools

TOLERANCE = 0.2
CRITERIA = ("cause", "ms", "where", "silent")


def score(faults, findings):
    """Whether each criterion that applies is met. N faults must be the first N findings."""
    if not faults:
        return {"silent": not findings}
    top = (findings + [{}] * len(faults))[: len(faults)]
    scores = [_score_in_order(faults, order) for order in itertools.permutations(top)]
    return max(scores, key=lambda marks: (marks["cause"], sum(marks.values())))


def _score_in_order(faults, findings):
    pairs = list(zip(faults, findings, strict=True))
    marks = {
        "cause": all(found.get("cause") in fault["causes"].split() for fault, found in pairs),
        "ms": all(
            abs((found.get("ms") or 0) - fault["ms"]) <= TOLERANCE * fault["ms"]
            for fault, found in pairs
        ),
    }
    if placed := [(fault, found) for fault, found in pairs if fault["functions"]]:
        marks["where"] = all(_is_placed(fault, found) for fault, found in placed)
    return marks


def _is_placed(fault, finding):
    if fault["rank"] is not None and finding.get("rank") != fault["rank"]:
        return False
    where = finding.get("where") or {}
    # Both `Model.forward` and `forward.<locals>.<listcomp>` name `forward`.
    names = [name for name in (where.get("function") or "").split(".") if not name.startswith("<")]
    function = names[-1] if names else None
    return function in fault["functions"].split() or where.get("op") in fault["ops"].split()


def describe_fault(fault):
    places = "|".join(fault["functions"].split() + fault["ops"].split()) or "any place"
    return _describe(fault["causes"].replace(" ", "|"), fault["ms"], places, fault["rank"])


def describe_finding(finding):
    where = finding.get("where") or {}
    place = " ".join(filter(None, [where.get("function"), where.get("op")])) or "no place"
    return _describe(finding.get("cause"), finding.get("ms") or 0, place, finding.get("rank"))


def _describe(cause, ms, place, rank):
    return f"{cause} {ms:.0f} ms in {place}" + ("" if rank is None else f" on rank {rank}")
