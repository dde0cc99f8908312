"""The static programs that `scripts/bench` times as modules and in a sandbox, beside their plain runs on `jit`."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from support import host, suites, workloads
from support.guests import MODULE_FLAGS, X86_64, Guest, Isa

PACKAGES = suites.SUITES["sources"].packages
OWN_SOURCES = {"hello": "-O2", "blur": "-O0", "float": "-O3"}
"""C files of scripts/workloads, and how each is optimized."""
ONE_THREAD = ["--single-thread", "--no-asyncio"]


def _programs(isa: Isa) -> Iterator[tuple[str, list[str]]]:
    for name, level in OWN_SOURCES.items():
        yield name, [str(workloads.build(workloads.FOLDER / f"{name}.c", [level, *MODULE_FLAGS, "-lm"], isa))]
    for test in suites.SUITES["sources"].tests():
        command = test.command(Guest(isa, Path("/"), static=True)) or sys.exit(f"{test.name} does not build")
        # A sandbox has one thread.
        yield test.name, [new for word in command for new in (ONE_THREAD if word == "-T2" else [word])]


def commands(weft: str, isa: Isa, folder: Path) -> Iterator[tuple[str, list[str], dict[str, list[str]]]]:
    """Each program's name, the command that makes its module in `folder`, and its runs, the native one first."""
    sandbox = [weft, "--sandbox", "--dir", str(workloads.FOLDER), "--dir", str(host.CACHE)]
    for (name, native), (_, (program, *arguments)) in zip(_programs(X86_64), _programs(isa), strict=True):
        module = str(folder / f"{name}.wbc")
        compiling = [weft, "compile", program, "-o", module]
        subprocess.run(compiling, env=host.ENVIRONMENT, check=True)
        runs = {
            "jit": [weft, "--engine", "jit", program],
            "module": [weft, module],
            "sandbox": [*sandbox, program],
            "with fuel": [*sandbox, "--fuel", str(1 << 60), program],
        }
        yield name, compiling, {"native": native} | {runner: [*run, *arguments] for runner, run in runs.items()}
