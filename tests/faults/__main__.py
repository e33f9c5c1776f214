"""Run each fault's tests with that fault planted, in a process of its own.

The tests first run without any fault, since a failure would otherwise prove nothing.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.catalogue import FAULTS
from tests.faults.plugin import locate

ROOT = Path(__file__).parents[2]


def run_tests(tests, *options):
    """Run the quick tests among these, up to the first failure."""
    command = [sys.executable, "-m", "pytest", "-x", "-q", *options]
    command += [f"tests/{test}" for test in dict.fromkeys(tests)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def is_caught(name):
    done = run_tests(FAULTS[name].tests, "-p", "tests.faults.plugin", f"--fault={name}")
    failed = re.search(r"^FAILED (\S+)", done.stdout, re.MULTILINE)
    if done.returncode == pytest.ExitCode.TESTS_FAILED and failed:
        print(f"{name}: caught by {failed[1]}", flush=True)
        return True
    if done.returncode == pytest.ExitCode.OK:
        print(f"{name}: MISSED. {FAULTS[name].faulty.__doc__}", flush=True)
    else:
        print(f"{done.stdout}{done.stderr}{name}: NO LONGER APPLIES. It never ran, or it broke.")
    return False


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(FAULTS), help="default: all")
    parser.add_argument("--check", action="store_true", help="only check that the targets exist")
    options = parser.parse_args()
    names = options.names or list(FAULTS)
    for name in names:
        locate(FAULTS[name])
    if options.check:
        print(f"The targets of all {len(names)} faults exist.")
        return 0
    control = run_tests(test for name in names for test in FAULTS[name].tests)
    if control.returncode != pytest.ExitCode.OK:
        print(f"{control.stdout}{control.stderr}The tests fail even without a fault.")
        return 1
    caught = sum(map(is_caught, names))
    print(f"{caught} of {len(names)} faults were caught.")
    return int(caught < len(names))


if __name__ == "__main__":
    sys.exit(main())
