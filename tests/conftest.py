import pytest

from support.sandbox import Sandbox


@pytest.fixture
def box(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def module_box(tmp_path_factory):
    """For one costly run that several tests look at."""
    with Sandbox(tmp_path_factory.mktemp("module")) as sandbox:
        yield sandbox
