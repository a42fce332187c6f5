import stat

import pytest

MIB = 1 << 20
SIZES = {
    '"2MiB"': 2 * MIB,
    '"2mb"': 2 * MIB,
    '"2 M"': 2 * MIB,
    '" 1.5 mib "': 1.5 * MIB,
    '"2048k"': 2 * MIB,
    '"2\\u00a0MB"': 2 * MIB,
    '"2_097_152"': 2 * MIB,
    "2 << 20": 2 * MIB,
}
DURATIONS = {
    '"90s"': 90,
    '"5m"': 300,
    '"5 min"': 300,
    '"1h 30m"': 5400,
    '"2 Minutes"': 120,
    '"500ms"': 0.5,
    "45": 45,
    "1.5": 1.5,
    "timedelta(minutes=2)": 120,
}
# A call, and the words that its error must have.
WRONG = {
    'start(buffer="lots")': ["buffer", "lots", "64MiB"],
    'start(buffer="5m5")': ["buffer"],
    "start(buffer=128)": ["buffer", "128"],
    "start(buffer=True)": ["buffer"],
    'start(window="5 parsecs")': ["window", "5 parsecs"],
    "start(window=-1)": ["window"],
    'start(window=float("nan"))': ["window"],
    "start(window=None)": ["window"],
    "start(sample_hz=10**6)": ["sample_hz"],
    'start(dump_signal="SIGKILL")': ["dump_signal", "SIGKILL"],
    "start(dump_dir=7)": ["dump_dir"],
    "start(dump_dir=None)": ["dump_dir"],
    'start(dump_dir="a\\0b")': ["dump_dir"],
    'start(window="\\ud800")': ["window"],
    'start(dump_dir="\\ud800")': ["dump_dir"],
    'start(dump_max="0")': ["dump_max"],
    'start(dump_mode="999")': ["dump_mode"],
    'start(bufer="2MiB")': ["bufer", "did you mean buffer"],
    "trigger_on()": ["latency_ms"],
    "trigger_on(latency_ms=0)": ["latency_ms"],
    "trigger_on(latency=500)": ["'latency'", "latency_ms"],
    "trigger_on(latency_ms=5, after_s=-1)": ["after_s"],
    'trigger_on(latency_ms=5, span=["a", "b"])': ["span"],
    'trigger_on(latency_ms=5, cooldown_s="soon")': ["cooldown_s", "soon"],
}


@pytest.mark.parametrize(
    ("option", "field", "cases"), [("buffer", "buffer", SIZES), ("window", "window_s", DURATIONS)]
)
def test_quantities_are_taken_as_people_type_them(box, option, field, cases):
    result = box.run(f"""
        from datetime import timedelta

        for text in {list(cases)!a}:
            contprof.start({option}=eval(text))
            report(**{{text: contprof.stats()["{field}"]}})
            contprof.stop()
    """)
    assert result.values == cases


@pytest.fixture(scope="module")
def errors(module_box):
    return module_box.run(f"""
        for call in {list(WRONG)!a}:
            try:
                eval("contprof." + call)
            except ValueError as error:
                report(**{{call: [str(error), contprof.stats()["running"]]}})
            contprof.stop()
    """).values


@pytest.mark.parametrize("call", WRONG)
def test_a_wrong_option_is_named_and_starts_nothing(errors, call):
    message, running = errors[call]
    assert all(word in message for word in WRONG[call]), message
    assert not running


def test_defaults_are_those_of_the_signature(box):
    result = box.run(
        """
        import inspect

        contprof.start()
        report(**contprof.stats(), path=contprof.dump(), shown=inspect.signature(contprof.start))
        """,
        env={"CONTPROF_BUFFER": None, "CONTPROF_DUMP_DIR": None},
    )
    values = result.values
    assert (values["buffer"], values["window_s"]) == (128 * MIB, 300)
    assert values["path"].startswith(f"{box.folder}/contprof-dumps/")
    assert all(text in values["shown"] for text in ("'5m'", "'128MiB'", "'contprof-dumps'"))


def test_arguments_beat_the_environment_which_beats_defaults(box):
    result = box.run(
        'contprof.start(window="5m"); report(**contprof.stats())',
        env={"CONTPROF_WINDOW": "7s", "CONTPROF_BUFFER": "3 mb"},
    )
    assert (result.values["window_s"], result.values["buffer"]) == (300, 3 * MIB)


def test_variables_may_come_from_a_file_that_no_shell_has_read(box):
    env = {
        "HOME": box.folder,
        "CONTPROF_DUMP_DIR": '"~/dumps"\r',
        "CONTPROF_SPAN": "'tt*'  \r",
        "CONTPROF_LATENCY_MS": '"500"\r',
        "CONTPROF_STREAM_DIR": "none\r",
        "CONTPROF_ON_DUMP": "off",
        "CONTPROF_WINDOW": "\r",
    }
    code = 'contprof.start(); contprof.observe("ttft", ms=900); report(**contprof.stats())'
    result = box.run(code, env=env)
    assert (result.values["stream"], result.values["window_s"], result.warnings) == (None, 300, [])
    assert box.read().trigger["subject"]["name"] == "ttft"
    assert "ttft" in box.fr_dump(env=env).stdout


def test_a_rule_can_come_from_the_environment(box):
    box.run(
        'contprof.start(); contprof.observe("other", ms=900); contprof.observe("ttft", ms=900)',
        env={"CONTPROF_LATENCY_MS": "0.5s", "CONTPROF_SPAN": "tt*"},
    )
    subject = box.read().trigger["subject"]
    assert (subject["name"], subject["limit_ms"]) == ("ttft", 500)


@pytest.mark.parametrize(
    ("variable", "advice"), [("CONTPROF_WINDOW", "90s"), ("CONTPROF_WINDW", "CONTPROF_WINDOW")]
)
def test_a_wrong_variable_is_named(box, variable, advice):
    error = box.run("contprof.start()", env={variable: "long"}, status=1).stderr.splitlines()[-1]
    assert error.startswith("ValueError") and variable in error and advice in error


def test_disable_turns_everything_off(box):
    result = box.run(
        """
        import signal

        contprof.start(buffer="wrong")
        contprof.trigger_on(latency_ms=1).remove()
        with contprof.expect_slow(), contprof.span("request"):
            contprof.observe("ttft", ms=900)
        report(path=contprof.dump(), stats=contprof.stats(), rings=os.listdir("rings"))
        report(threads=len(os.listdir("/proc/self/task")))
        signal.raise_signal(signal.SIGUSR2)
        """,
        env={"CONTPROF_DISABLE": "1"},
        status=-12,
    )
    assert result.values == {"path": None, "stats": {"running": False}, "rings": [], "threads": 1}
    assert result.stderr == "" and not box.dump_dir.exists()


@pytest.mark.parametrize("mode", ["0o640", '"640"'])
def test_dump_mode_holds_whatever_the_umask(box, mode):
    box.run(f"os.umask(0o077); contprof.start(dump_mode={mode}); contprof.dump()")
    assert stat.S_IMODE(box.only_dump().stat().st_mode) == 0o640
