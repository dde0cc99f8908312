"""The stress cases that `scripts/bench --scaling` runs at two sizes."""

from collections.abc import Iterator

from support import suites, workloads
from support.guests import Isa

FACTOR = 10
CASES = {"code": "large_program", "threads": "threads", "mappings": "mappings"}
"""What grows, and the case in which it does."""


def commands(isa: Isa) -> Iterator[tuple[str, list[list[str]]]]:
    """What grows, with its command at a tenth of its full size and at that size."""
    for name, case in CASES.items():
        program = str(workloads.build(suites.CASES / f"stress_{case}.c", ["-O2", "-pthread", "-DLARGE"], isa))
        size = suites.STRESS_SIZES[case] // FACTOR
        yield name, [[program, str(size)], [program, str(size * FACTOR)]]
