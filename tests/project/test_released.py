"""What a release has offered stays. A failure here means that users' scripts would break."""

import pytest

from support.surface import PARTS, RELEASED, ROOT, is_documented, offered, user_docs


@pytest.mark.parametrize("part", PARTS)
def test_nothing_that_was_released_is_gone(box, part):
    released = {line for line in RELEASED.read_text().splitlines() if line.startswith(f"{part}: ")}
    assert released
    assert sorted(released - offered(part, box)) == []


def test_the_manual_still_shows_all_that_was_released():
    docs = user_docs(ROOT)
    assert [
        line for line in RELEASED.read_text().splitlines() if not is_documented(line, docs)
    ] == []
