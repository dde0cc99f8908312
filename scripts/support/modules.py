"""What `scripts/bench --modules` times: programs as modules, beside their ELFs, and `weft compile` itself."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from support import host, suites, workloads
from support.guests import MODULE_FLAGS, X86_64, Guest, Isa

RUNNERS = ("elf on jit", "module")
PACKAGES = suites.SUITES["sources"].packages
OWN_SOURCES = {"hello": "-O2", "blur": "-O0"}
"""C files of scripts/workloads, and how each is optimized."""


def _programs(isa: Isa) -> Iterator[tuple[str, list[str]]]:
    for name, level in OWN_SOURCES.items():
        yield name, [str(workloads.build(workloads.FOLDER / f"{name}.c", [level, *MODULE_FLAGS], isa))]
    for test in suites.SUITES["sources"].tests():
        yield test.name, test.command(Guest(isa, Path("/"), static=True)) or sys.exit(f"{test.name} does not build")


def commands(weft: str, isa: Isa, folder: Path) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Each program's name, the command that makes its module in `folder`, and its run natively and by each runner."""
    for (name, native), (_, (program, *arguments)) in zip(_programs(X86_64), _programs(isa), strict=True):
        module = str(folder / f"{name}.wbc")
        compiling = [weft, "compile", program, "-o", module]
        subprocess.run(compiling, env=host.ENVIRONMENT, check=True)
        yield name, compiling, [native, [weft, "--engine", "jit", program, *arguments], [weft, module, *arguments]]
