"""What a recompilation's reason keeps of the guard that failed."""

import random

import pytest

from contprof._guards import without_data

PROGRAM = """
    import enum, torch

    class Plan(enum.Enum):
        SECRET_A, SECRET_B = 731001, 731002

    class Holder:
        def __init__(self, value):
            self.value = value

    def twice(function, first, second):
        torch._dynamo.reset()
        compiled = torch.compile(function, backend="eager")
        compiled(torch.ones(2), *first), compiled(torch.ones(2), *second)

    contprof.start()
    twice(lambda x, d: x + d[731337], [{731337: 1.5}], [{731337: 2.5}])
    twice(lambda x, d: x + d["secret"], [{"secret": 731338}], [{"secret": "a".count("b")}])
    twice(lambda x, d: x + d.get("secret", 0), [{"secret": 1}], [{}])
    twice(lambda x, d: x + d["secret"], [{"secret": torch.ones(1)}], [{"secret": torch.ones(2)}])
    twice(lambda x, d: x + len("".join(d)), [{"secret": 1}], [{"secret2": 1}])
    twice(lambda x, s: x + ("secret" in s), [{"secret"}], [{"other"}])
    twice(lambda x, ids: x + sum(ids), [(731339, 731340)], [(1, 2)])
    twice(lambda x, plan: x + plan.value, [Plan.SECRET_A], [Plan.SECRET_B])
    twice(lambda x, h: x + len(h.value), [Holder(b"secret")], [Holder(b"secret  # 731")])
    twice(lambda x, h: x * h.value, [Holder(0.731341)], [Holder(2)])
    report(dump=contprof.dump())
"""


def test_no_data_of_real_guards_reaches_a_dump(scene):
    reasons = [event.args.get("reason") for event in scene("dump").select("compile", "recompile")]
    assert len(reasons) == 10 and "a guard failed" not in reasons, reasons
    assert not [text for text in reasons if "731" in text or "secret" in text.lower()]


@pytest.mark.parametrize(
    ("reason", "kept"),
    [
        ("0/0: tensor 'x' size mismatch at index 0. expected 2, actual 3", None),
        ("tensor 'L['x']' dtype mismatch. expected Float, actual Half", None),
        ("tensor 'self._modules['fc']' rank mismatch", "tensor 'self.fc' rank mismatch"),
        ("heads._modules['acme'].training == True", "heads._modules[<key>].training == <value>"),
        ("0/0: len(ids) == 2", None),
        ("0/0: 2 <= x.size()[0] <= 64", None),
        ("0/0: x.size()[1] % 8 == 0", None),
        ("0/0: not hasattr(self, 'cache')", None),
        ("0/0: mask is None", None),
        ("0/0: GLOBAL_STATE changed: grad_mode", None),
        (
            "___check_type_id(x, 9412), type=<class 'int'>",
            "___check_type_id(x, <value>), type=<class 'int'>",
        ),
        ("1/2_1: n == 3   # if n > 2:  # a.py:3 in f\nUser stack trace:", "n == <value>"),
        ("0/0: 2 <= n <= 64", "<value> <= n <= <value>"),
        ("0/0: x.size()[0] + n == 64", "x.size()[0] + n == <value>"),
        ("tensor 'batch['ids']' stride mismatch", "tensor 'batch[<key>]' stride mismatch"),
        ("L['prompt'] == 'it\\'s  # \"private\"'", "L['prompt'] == <value>"),
        ("0/0: plan == <Plan.GOLD: 2>", "plan == <value>"),
        ("0/0: KeyError on users[42]", "KeyError on users[<key>]"),
        ("0/0: words of a later torch: 'private'", "a guard failed"),
    ],
)
def test_a_reason_keeps_names_sizes_and_types(reason, kept):
    assert without_data(reason, ["fc"]) == (kept or reason.removeprefix("0/0: "))


def test_no_value_survives_in_any_place_of_any_guard():
    forms = [
        "x == {}",
        "x != {}",
        "d[{}] == {}",
        "tensor 'd[{}]' size mismatch at index 0",
        "not ___dict_contains({}, d)",
        "KeyError on d[{}].a[{}]",
        "len(d[{}]) == 2",
        "d[{}].size()[0] == x.size()[0]",
        "x in {}",
        "m._modules[{}]._parameters[{}] is None",
        "___check_type_id(d[{}], 1), type=<class 'int'>",
    ]
    pieces = ["731", "'", '"', "\\", "  # ", " == ", "]", "\n", "é", "' size mismatch 731", "\0"]
    chance = random.Random(0)

    def value():
        text = "".join(chance.choices(pieces, k=chance.randrange(5))) + "731"
        return repr(chance.choice([text, text * 600, text.encode(), 731, -7.731, (731, text)]))

    for _ in range(3000):
        reason = chance.choice(forms).format(value(), value())
        assert "731" not in without_data(reason), reason
