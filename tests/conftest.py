import importlib.util
import signal

import pytest

from support.sandbox import Sandbox

# A shell, nohup or a CI runner may ignore or block signals, and every child would inherit that.
# A handler is not inherited, and this process still takes no notice.
for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python ignores these
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)
signal.pthread_sigmask(signal.SIG_SETMASK, [])


@pytest.fixture
def box(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def module_box(tmp_path_factory):
    """For one costly run that several tests look at."""
    with Sandbox(tmp_path_factory.mktemp("module")) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def played(module_box, request):
    """The result of the module's PROGRAM, which needs torch and reports a dump for each scene."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("torch is missing")
    return module_box.run(request.module.PROGRAM, timeout_s=600)


@pytest.fixture
def scene(played, module_box):
    return lambda name: module_box.read(played.values[name])
