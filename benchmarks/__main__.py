"""Run the named benchmarks, or all of them, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

from benchmarks.common import data_dir

data_dir()
modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
known = [path.stem for path in modules if "\ndef main(" in path.read_text()]
if unknown := set(sys.argv[1:]) - set(known):
    raise SystemExit(f"No benchmark is called {unknown.pop()!r}; choose from {', '.join(known)}.")
for name in sys.argv[1:] or known:
    print(f"## {name}\n", flush=True)
    subprocess.run(
        [sys.executable, "-c", f"from benchmarks.{name} import main; main()"], check=True
    )
