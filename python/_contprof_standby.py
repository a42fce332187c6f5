"""Lets the dump signal reach the job from a Python that does not import contprof.

contprof.pth imports this. It sets a handler, and neither imports the package nor starts a thread.
"""

import os
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec


def _stand_by() -> None:
    path = os.path.join(os.path.dirname(__file__), "contprof", "_native" + EXTENSION_SUFFIXES[0])
    loader = ExtensionFileLoader("_standby", path)
    loader.exec_module(loader.create_module(ModuleSpec("_standby", loader, origin=path)))


try:  # noqa: SIM105
    _stand_by()
except ImportError:  # a subinterpreter, or another version of Python
    pass
