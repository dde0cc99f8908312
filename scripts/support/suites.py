"""The outside test suites: how each is fetched, how its programs are built and what is read from their runs."""

import hashlib
import operator
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from support import host, workloads
from support.guests import AARCH64, I386, MODULE_FLAGS, NATIVE, X86_64, Guest, Isa

FOLDER = host.CACHE / "conformance"
COMPILE_LIMIT = 3600

Checks = dict[str, str]
"""What a run showed, as named values. Each one that the oracle's run has must be the same under weft."""

SKIPPED = "SKIPPED"
"""What one of GCC's programs prints when the CPU lacks the extension that it tests."""


@dataclass(frozen=True)
class Test:
    """One program of a suite."""

    name: str
    command: Callable[[Guest], list[str] | None]
    """Builds it for a guest if need be. None if it does not build."""


def _whole_output(outcome: host.Outcome) -> Checks:
    # Addresses differ from run to run.
    output = re.sub(
        r"\b0x(?:[0-9a-f]{10,12}|ff[89a-f][0-9a-f]{5})\b", "ADDRESS", outcome.output.decode(errors="replace")
    )
    return {"output": output.strip()} if outcome.status == 0 else {}


def _digest(outcome: host.Outcome) -> Checks:
    return {"the output's digest": hashlib.sha256(outcome.output).hexdigest()} if outcome.status == 0 else {}


def _output_lines(outcome: host.Outcome) -> Checks:
    lines = outcome.output.decode(errors="replace").splitlines()
    return {f"line {number}": line for number, line in enumerate(lines, 1) if line}


def _passed_cases(outcome: host.Outcome) -> Checks:
    report = outcome.output.decode(errors="replace")
    # Each piece runs from one case's name to the next, and may have the case's own output before its verdict.
    _, *pieces = re.split(r"^\w+ \((\w+\.[\w.]+)\)", report, flags=re.MULTILINE)
    verdicts = zip(pieces[::2], pieces[1::2], strict=True)
    return {name: "ok" for name, text in verdicts if re.search(r"(^|\.\.\. )ok$", text, re.MULTILINE)}


@dataclass(frozen=True)
class Suite:
    """A suite, and how to judge it."""

    tests: Callable[[], Iterator[Test]]
    isas: tuple[Isa, ...] = (X86_64, AARCH64, I386)
    packages: tuple[str, ...] = ()
    checks: Callable[[host.Outcome], Checks] = _whole_output
    unit: str = "programs"
    seconds: float = 120
    oracle_cpu_seconds: int | None = None
    """Programs that need more than this under the oracle are left out."""
    native_oracle: bool = False
    """Whether the host's own build is the oracle for an ISA that it cannot run."""
    launch: Callable[[list[str], list[str]], list[str]] = operator.add
    """Puts together weft's command, which is empty for a native run, and a test's."""
    rounds: int = 1
    """How many times each test runs."""


def _compiled(name: Path, arguments: Callable[[Isa], host.Command], guest: Guest) -> list[str] | None:
    def compile_to(output: Path) -> None:
        linking = MODULE_FLAGS if guest.static else ()
        command = [guest.isa.compiler, "-w", *linking, *arguments(guest.isa), "-lm", "-o", output]
        outcome = host.run(command, COMPILE_LIMIT)
        if outcome.status != 0:
            # The compiler's complaint takes the program's place, so that it is not tried again.
            output.unlink(missing_ok=True)
            output.write_bytes(outcome.errors)

    program = host.cached(FOLDER / guest.build_name() / name, compile_to)
    return [str(program)] if program.stat().st_mode & 0o100 else None


def _c_test(suite: str, source: Path, flags: host.Command) -> Test:
    return Test(source.stem, partial(_compiled, Path(suite, source.stem), lambda _: [source, *flags]))


def _debian_source(package: str, members: list[str]) -> Path:
    """Folders out of the upstream archive in a Debian source package."""

    def fetch(destination: Path) -> None:
        with tempfile.TemporaryDirectory() as state:
            download = ["amd64", state, "source", "--download-only", "--only-source", package]
            subprocess.run([host.SCRIPTS / "private-apt", *download], stdout=subprocess.DEVNULL, check=True)
            archive = min(Path(state).glob("*.orig.tar.[bgx]z*"))  # A signature's name is longer.
            unpack: host.Command = ["tar", "--extract", "--no-same-owner", "--strip-components=1", "--wildcards"]
            if package.startswith("gcc"):
                # This one wraps the real archive in another.
                subprocess.run([*unpack, "-f", archive, "-C", state, "*/gcc-*.tar.xz"], check=True)
                archive = next(Path(state).glob("gcc-*-dfsg.tar.xz"))
            destination.mkdir()
            subprocess.run([*unpack, "-f", archive, "-C", destination, *(f"*/{m}" for m in members)], check=True)

    return host.cached(FOLDER / "sources" / package, fetch)


TORTURE = "gcc/testsuite/gcc.c-torture/execute"
X86_TARGET = "gcc/testsuite/gcc.target/i386"
ADVSIMD = "gcc/testsuite/gcc.target/aarch64/advsimd-intrinsics"

# Option comments that apply to every target, or to x86-64 among others.
OPTIONS = re.compile(r'\{ dg-(?:additional-)?options (?:\{ )?"([^"]*)"(?: \})?\s*(?:\{ target (.*) \})?\s*\}')
OUR_TARGETS = {None, "fpic", "lp64", "{ ! ia32 }"}
NAMED_OPTIONS = {
    "arm_crypto": "-march=armv8-a+crypto",
    "arm_v8_1a_neon": "-march=armv8.1-a",
    "arm_v8_2a_fp16": "-march=armv8.2-a+fp16",
    "arm_v8_2a_dotprod": "-march=armv8.2-a+dotprod",
}


def _gcc_tests(suite: str, folder: str, flags: list[str], wanted: Callable[[str], object]) -> Iterator[Test]:
    sources = _debian_source("gcc-12", [TORTURE, X86_TARGET, ADVSIMD, "gcc/testsuite/gcc.dg", "gcc/common/config/i386"])
    for source in sorted((sources / folder).glob("*.c")):
        text = source.read_text(errors="replace")
        if wanted(text):
            own = [word for found in OPTIONS.finditer(text) if found[2] in OUR_TARGETS for word in found[1].split()]
            own += [option for name, option in NAMED_OPTIONS.items() if f"dg-add-options {name}" in text]
            yield _c_test(suite, source, [*flags, *(word for word in own if not re.match("-+(save-|fdump)", word))])


def _is_i386_run_test(text: str) -> bool:
    """Extensions that weft never offers are left out, as are tests for 32-bit code."""
    return "dg-do run" in text and not re.search(r"-m(avx512|amx|xop|fma4|3dnow)|target (\{ )?ia32", text)


def _is_advsimd_run_test(text: str) -> bool:
    return not re.search(r"dg-do (compile|assemble)|bf16_neon|i8mm|complex_neon", text)


def _valgrind_tests() -> Iterator[Test]:
    sources = _debian_source("valgrind", ["none/tests/arm64", "tests/malloc.h"])
    # Its one header wants the result of ./configure, but reads nothing from it on Linux.
    (sources / "config.h").touch()
    for source in sorted((sources / "none/tests/arm64").glob("*.c")):
        if source.stem != "allexec":
            flags = ["-march=armv8.2-a+fp16+crypto", "-DTEST_BFM=0", "-DVGO_linux", "-DVGA_arm64", f"-I{sources}"]
            # The test of atomics keeps a pointer to the heap in 32 bits.
            yield _c_test("valgrind", source, [*flags, "-no-pie"])


CSMITH_SEEDS = range(1, 601)


def _csmith_arguments(seed: int, isa: Isa) -> host.Command:
    def generate(source: Path) -> None:
        subprocess.run(["csmith", "--seed", str(seed), "--output", source], cwd=source.parent, check=True)

    source = host.cached(FOLDER / "sources/csmith" / f"{seed}.c", generate)
    newer = {X86_64: "-march=x86-64-v3", AARCH64: "-march=armv8.2-a", I386: "-march=haswell"}[isa]
    return [source, "-I/usr/include/csmith", f"-O{'0123s'[seed % 5]}", *[newer] * (seed % 2)]


def _csmith_tests() -> Iterator[Test]:
    for seed in CSMITH_SEEDS:
        yield Test(f"seed-{seed}", partial(_compiled, Path("csmith", str(seed)), partial(_csmith_arguments, seed)))


def _lua_arguments(_: Isa) -> host.Command:
    folder = _debian_source("lua5.4", ["src"]) / "src"
    return ["-O2", "-DLUA_USE_POSIX", *(source for source in sorted(folder.glob("*.c")) if source.stem != "luac")]


def _sqlite_arguments(_: Isa) -> host.Command:
    def amalgamate(folder: Path) -> None:
        folder.mkdir()
        for command in [_debian_source("sqlite3", ["*"]) / "configure"], ["make", "sqlite3.c", "shell.c"]:
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)

    folder = host.cached(FOLDER / "sources/sqlite-amalgamation", amalgamate)
    return ["-O2", "-DSQLITE_OMIT_LOAD_EXTENSION", folder / "sqlite3.c", folder / "shell.c"]


def _zstd_arguments(_: Isa) -> host.Command:
    folder = _debian_source("libzstd", ["lib", "programs"])
    parts = ["programs", *(f"lib/{part}" for part in ("common", "compress", "decompress", "dictBuilder"))]
    return ["-O2", "-DZSTD_MULTITHREAD", *(file for part in parts for file in sorted((folder / part).glob("*.[cS]")))]


def _source_command(name: str, flags: Callable[[Isa], host.Command], words: str, guest: Guest) -> list[str] | None:
    program = _compiled(Path("sources", name), flags, guest)
    places = {"scripts": workloads.FOLDER, "text": workloads.INPUTS["{text}"]()}
    return program and [*program, *(word.format_map(places) for word in shlex.split(words))]


def _source_tests() -> Iterator[Test]:
    for name, flags, words in [
        ("lua", _lua_arguments, "{scripts}/calls.lua"),
        ("sqlite", _sqlite_arguments, "-init /dev/null :memory: '.read {scripts}/report.sql'"),
        ("zstd", _zstd_arguments, "-9 -T2 -c {text}"),
    ]:
        yield Test(name, partial(_source_command, name, flags, words))


CPYTHON_MODULES = """signal subprocess threading os posix faulthandler ctypes mmap thread threading_local threadsignals
    math cmath float struct long fcntl resource select poll time wait4 pty fileio zlib"""


def _cpython_command(module: str, guest: Guest) -> list[str]:
    # The first opens network connections, the second sets the system's clock, and the third runs only where OpenGL
    # happens to be installed.
    ignored = ["-i", "TestSendfile", "-i", "test_clock_settime", "-i", "*OpenGL_libs.test_gl*"]
    return [str(guest.root / "usr/bin/python3"), "-u", "-B", "-m", "test", "-v", *ignored, f"test_{module}"]


def _cpython_tests() -> Iterator[Test]:
    return (Test(module, partial(_cpython_command, module)) for module in CPYTHON_MODULES.split())


STRESS_SIZES = {
    "threads": 1000,
    "signals": 100_000,
    "forks": 1000,
    "rewriting": 120_000,
    "large_program": 262_144,
    "mappings": 20_000,
    "address_limit": 300_000,
    "no_new_code": 20,
}


CASES = host.SCRIPTS.parent / "guest-tests/cases"


def _case_command(source: Path, size: int | None, guest: Guest) -> list[str] | None:
    version = zlib.crc32(b"".join(file.read_bytes() for file in [source, *sorted(CASES.glob("*.h"))]))
    name = Path("stress" if size else "cases", f"{source.stem}-{version:08x}")
    program = _compiled(name, lambda _: ["-O2", *(["-DLARGE"] if size else []), source], guest)
    return program and [*program, *([str(size)] if size else [])]


def _case_tests() -> Iterator[Test]:
    """Those that are for every ISA."""
    portable = (source for source in sorted(CASES.glob("*.c")) if "." not in source.stem)
    return (Test(source.stem, partial(_case_command, source, None)) for source in portable)


def _stress_tests() -> Iterator[Test]:
    return (Test(name, partial(_case_command, CASES / f"stress_{name}.c", size)) for name, size in STRESS_SIZES.items())


def _launch_stress(weft: list[str], command: list[str]) -> list[str]:
    """The signals are to land in threads that flush the cache."""
    is_flushing = weft and Path(command[0]).name.startswith("stress_signals")
    return [*weft, *(["--cache-size", "64K"] if is_flushing else []), *command]


CHROOT_PACKAGES = """bash dash coreutils diffutils findutils grep sed mawk tar xz-utils dpkg libc-bin perl-base
    util-linux gcc libc6-dev make"""
MAKING_ROOT = threading.Lock()


def _chroot_command(name: str, guest: Guest) -> list[str]:
    def make(root: Path) -> None:
        architecture = guest.isa.debian
        subprocess.run([host.SCRIPTS / "make-root", architecture, root, *CHROOT_PACKAGES.split()], check=True)
        # Maintainer scripts would have made these.
        (root / "usr/bin/awk").symlink_to("mawk")
        (root / "usr/bin/cc").symlink_to("gcc")
        (root / "input").mkdir()
        with tempfile.TemporaryDirectory() as state:
            for request in ["install", "ed"], ["source", "gzip"]:
                download: host.Command = [host.SCRIPTS / "private-apt", architecture, state, "--download-only"]
                subprocess.run([*download, *request], stdout=subprocess.DEVNULL, check=True)
            for file in [*Path(state).glob("archives/*.deb"), *Path(state).glob("*.orig.tar.*z")]:
                shutil.copy(file, root / "input")

    with MAKING_ROOT:
        root = host.cached(FOLDER / "roots" / guest.isa.debian, make)
    return [str(root), "sh", "-c", (host.SCRIPTS / "chroot" / f"{name}.sh").read_text()]


def _chroot_tests() -> Iterator[Test]:
    return (Test(script.stem, partial(_chroot_command, script.stem)) for script in (host.SCRIPTS / "chroot").iterdir())


def _launch_in_copy_of_root(weft: list[str], command: list[str]) -> list[str]:
    """binfmt_misc passes no options, so the engine is the default one."""
    script = 'cp -a "$3" root && exec "$1" "$2" root "${@:4}"'
    return ["bash", "-c", script, "bash", str(host.SCRIPTS / "in-root"), weft[0] if weft else "none", *command]


def _passed_lines(outcome: host.Outcome) -> Checks:
    passed = re.findall(r"^PASS: (.*)", outcome.output.decode(errors="replace"), re.MULTILINE)
    return dict.fromkeys(passed + ["the script ends well"] * (outcome.status == 0), "ok")


SUITES = {
    "torture": Suite(partial(_gcc_tests, "torture", TORTURE, ["-O2"], bool)),
    "torture0": Suite(partial(_gcc_tests, "torture0", TORTURE, ["-O0"], bool)),
    "ieee": Suite(partial(_gcc_tests, "ieee", f"{TORTURE}/ieee", ["-O2", "-fno-inline"], bool)),
    # With DEBUG they say whether they ran, so that a missing extension is not taken for a pass.
    "i386": Suite(partial(_gcc_tests, "i386", X86_TARGET, ["-DDEBUG"], _is_i386_run_test), isas=(X86_64,)),
    # Optimization would work out many of their results at compile time.
    "advsimd": Suite(partial(_gcc_tests, "advsimd", ADVSIMD, ["-O0"], _is_advsimd_run_test), isas=(AARCH64,)),
    "valgrind": Suite(_valgrind_tests, isas=(AARCH64,), checks=_output_lines, unit="lines"),
    "csmith": Suite(_csmith_tests, packages=("csmith", "libcsmith-dev"), oracle_cpu_seconds=1),
    "sources": Suite(_source_tests, packages=("make", "tcl"), checks=_digest),
    # Its cases start more Pythons, which QEMU cannot follow.
    "cpython": Suite(
        _cpython_tests,
        packages=("python3", "libpython3.11-testsuite"),
        checks=_passed_cases,
        unit="cases",
        seconds=900,
        native_oracle=True,
    ),
    "chroot": Suite(
        _chroot_tests,
        isas=(AARCH64,),
        checks=_passed_lines,
        unit="checks",
        seconds=7200,
        native_oracle=True,
        launch=_launch_in_copy_of_root,
    ),
    "cases": Suite(_case_tests, seconds=30, native_oracle=True),
    "stress": Suite(_stress_tests, unit="runs", seconds=900, native_oracle=True, launch=_launch_stress, rounds=20),
}


def oracle_command(suite: Suite, test: Test, guest: Guest) -> list[str] | None:
    """The run to compare with: the native one where there is one, and otherwise QEMU's."""
    if suite.native_oracle and not guest.runs_natively() and not guest.static:
        guest = NATIVE
    command = test.command(guest)
    native = suite.native_oracle or guest.runs_natively()
    if command and guest.runs_natively():
        command = guest.native(command)
    limit = ["prlimit", f"--cpu={suite.oracle_cpu_seconds}"] if suite.oracle_cpu_seconds else []
    return command and [*limit, *suite.launch([] if native else guest.qemu(), command)]
