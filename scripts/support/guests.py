"""The guest ISAs, and the options that choose one and say how weft runs it."""

import argparse
import functools
import shutil
import subprocess
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from support import host


@dataclass(frozen=True)
class Isa:
    """A guest ISA with its Debian tools."""

    name: str
    debian: str
    """Debian's name for it. Go's is the same, but for the first letter of i386."""
    compiler: str
    packages: tuple[str, ...]
    qemu: tuple[str, ...]


X86_64 = Isa("x86_64", "amd64", "gcc", ("gcc", "libc6-dev"), ("qemu-x86_64",))
# QEMU's default CPU emulates pointer authentication and SVE, which slows it down and would flatter weft.
AARCH64 = Isa(
    "aarch64",
    "arm64",
    "aarch64-linux-gnu-gcc",
    ("gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"),
    ("qemu-aarch64", "-cpu", "neoverse-n1"),
)
I386 = Isa(
    "i386", "i386", "i686-linux-gnu-gcc", ("gcc-i686-linux-gnu", "libc6-dev-i386-cross", "patchelf"), ("qemu-i386",)
)
ISAS = {isa.name: isa for isa in (X86_64, AARCH64, I386)}
DISPATCH_METHODS = ("indirect", "switch")
"""These name the interpreter with a dispatch method other than its default."""
MODULE_FLAGS = ("-g", "-static", "-Wl,--emit-relocs")
"""What a program is built with, for `weft compile` to make a module of it."""
ENGINES = ("auto", "mirror", "jit", "interp", *DISPATCH_METHODS, "qemu")
"""The last puts QEMU in weft's place, to compare the counts."""


DISK_CACHE = tempfile.TemporaryDirectory()


@functools.cache
def _starts(loader: Path) -> bool:
    try:
        return subprocess.run([loader, "--version"], stdout=subprocess.DEVNULL, check=False).returncode == 0
    except OSError:
        return False


@dataclass(frozen=True)
class Guest:
    """An ISA, and the folder that holds its Debian programs and libraries."""

    isa: Isa
    root: Path
    static: bool = False
    """Whether its programs are built as `weft compile` needs them."""

    def build_name(self) -> str:
        """What tells its builds from those of other guests."""
        return f"{self.isa.name}-static" if self.static else self.isa.name

    def _root_option(self) -> list[str]:
        return [] if self.root == Path("/") else ["-L", str(self.root)]

    def _loader(self) -> Path:
        return self.root / "lib/ld-linux.so.2"

    def runs_natively(self) -> bool:
        """Whether this kernel runs its programs. Support for i386 is optional."""
        return self.isa == X86_64 or (self.isa == I386 and _starts(self._loader()))

    def native(self, command: list[str]) -> list[str]:
        """The command for a native run. An i386 program gets a copy beside it that names the root's libraries."""
        if self.isa == X86_64:
            return command
        program = Path(command[0])

        def relink(copy: Path) -> None:
            libraries = ":".join(str(self.root / folder / "i386-linux-gnu") for folder in ("lib", "usr/lib"))
            changes = ["--set-interpreter", str(self._loader()), "--force-rpath", "--set-rpath", libraries]
            shutil.copy(program, copy)
            # This fails on a static program, which needs no change.
            subprocess.run(["patchelf", *changes, copy], stderr=subprocess.DEVNULL, check=False)

        return [str(host.cached(program.with_name(f"{program.name}.native"), relink)), *command[1:]]

    def qemu(self) -> list[str]:
        """What goes before a program to run it under QEMU."""
        return [*self.isa.qemu, *self._root_option()]

    def qemu_with_children(self, weft: str) -> list[str]:
        """The same, for a program of another ISA whose children are to run under QEMU too."""
        line = subprocess.run([weft, "binfmt", self.isa.name], stdout=subprocess.PIPE, text=True, check=True).stdout
        *pattern, _, flags = line.strip().split(":")
        program, *options = self.isa.qemu
        registration = ":".join([*pattern, shutil.which(program) or program, flags])
        model = [f"QEMU_CPU={options[-1]}"] if options else []
        return ["env", *model, str(host.SCRIPTS / "with-qemu"), registration, str(self.root)]

    def weft(self, binary: Path, engine: str) -> list[str]:
        """What goes before a program to run it under weft, with a disk cache that is empty when this script starts."""
        if engine == "qemu":
            return self.qemu()
        choice = ["interp", "--dispatch", engine] if engine in DISPATCH_METHODS else [engine]
        return [str(binary), "--engine", *choice, "--disk-cache", DISK_CACHE.name, *self._root_option()]


NATIVE = Guest(X86_64, Path("/"))


def comma_separated(text: str) -> list[str]:
    """Parses an option's list of names."""
    return text.split(",")


def _engines(text: str) -> list[str]:
    names = comma_separated(text)
    if not set(names) <= set(ENGINES):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(ENGINES)}")
    return names


def add_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `chosen_guest` and `chosen_wefts` read."""
    parser.add_argument("--isa", choices=ISAS, default=X86_64.name, help="the guest's ISA (default: %(default)s)")
    parser.add_argument(
        "--engine", type=_engines, action="extend", metavar="NAME,...", help=f"any of {', '.join(ENGINES)}"
    )
    parser.add_argument("--weft", type=Path, metavar="PATH", help="the binary to run (default: the release build)")
    parser.add_argument("--root", type=Path, metavar="DIR", help=f"the guest's root (default: made in {host.CACHE})")


def chosen_guest(options: argparse.Namespace) -> Guest:
    """The guest that the options name. Makes its root if need be."""
    isa = ISAS[options.isa]
    if options.root:
        return Guest(isa, options.root.resolve())
    if isa == NATIVE.isa:
        return NATIVE
    script = host.SCRIPTS / "make-root"
    root = host.CACHE / "roots" / f"{isa.debian}-{zlib.crc32(script.read_bytes()):08x}"
    return Guest(isa, host.cached(root, lambda to: subprocess.run([script, isa.debian, to], check=True)))


def chosen_wefts(options: argparse.Namespace, guest: Guest) -> dict[str, list[str]]:
    """A label and a command prefix for each engine that the options name. Builds weft if need be."""
    binary = options.weft.resolve() if options.weft else host.build_weft()
    return {"weft" if name == "auto" else name: guest.weft(binary, name) for name in options.engine or ["auto"]}
