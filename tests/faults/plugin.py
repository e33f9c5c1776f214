"""A pytest plugin that plants one fault: `pytest -p tests.faults.plugin --fault NAME`."""

import inspect
import pkgutil
import sys
from functools import wraps

import pytest

from tests.faults.catalogue import FAULTS

NOT_APPLIED = 9
"""pytest's exit status if the fault never ran, or if a test broke rather than failed a check."""


def locate(fault):
    """The module or class that holds the target, the target's name, and the plain function."""
    module, _, path = fault.target.partition(":")
    holder, _, name = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(f"{module}:{holder}")
        function = inspect.getattr_static(owner, name)
    except (ImportError, AttributeError) as error:
        raise LookupError(f"{fault.target} is gone; point the fault at its successor.") from error
    function = getattr(function, "__func__", function)
    found, expected = (len(inspect.signature(f).parameters) for f in (function, fault.faulty))
    if found != expected - 1:
        raise LookupError(f"{fault.target} takes other arguments now; mend the fault.")
    return owner, name, function


def plant(fault, patch):
    """Replace the target wherever the package holds it. Returns a list that grows at each call."""
    owner, name, function = locate(fault)
    calls = []

    @wraps(function)
    def faulty(*args, **kwargs):
        calls.append(None)
        return fault.faulty(function, *args, **kwargs)

    is_classmethod = isinstance(inspect.getattr_static(owner, name), classmethod)
    patch.setattr(owner, name, classmethod(faulty) if is_classmethod else faulty)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("probshap.") and vars(module).get(name) is function:
            patch.setattr(module, name, faulty)
    return calls


class Planted:
    """Tells a failed check, which catches the fault, from a fault that no longer works."""

    def __init__(self, fault):
        self.calls, self.broken = plant(fault, pytest.MonkeyPatch()), False

    def pytest_exception_interact(self, call):
        self.broken |= not call.excinfo.errisinstance((AssertionError, pytest.fail.Exception))

    def pytest_sessionfinish(self, session):
        if self.broken or not self.calls:
            session.exitstatus = NOT_APPLIED


def pytest_addoption(parser):
    parser.addoption("--fault", choices=list(FAULTS), help="the fault to plant")


def pytest_configure(config):
    if name := config.getoption("fault"):
        config.pluginmanager.register(Planted(FAULTS[name]))
