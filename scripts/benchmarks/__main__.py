"""`scripts/bench [NAME] [ARGUMENT]...` runs one benchmark. The default is `export`."""

import sys
from importlib import import_module
from pkgutil import iter_modules

from scripts import benchmarks
from scripts.benchmarks.measure import machine, report

modules = (found.name for found in iter_modules(benchmarks.__path__))
names = {name for name in modules if not name.startswith("_") and name != "measure"}
arguments = sys.argv[1:]
name = arguments.pop(0) if arguments and arguments[0] in names else "export"
report(f"benchmark {name} (of {', '.join(sorted(names))})", machine())
import_module(f"{benchmarks.__name__}.{name}").main(arguments)
