"""The workloads of scripts/workloads/set.toml: their inputs, their builds and their command lines."""

import hashlib
import os
import random
import shlex
import subprocess
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from support import host
from support.guests import ISAS, Guest, Isa

FOLDER = host.SCRIPTS / "workloads"
BUILT = host.CACHE / "bench"


def _write_text(path: Path) -> None:
    """Twelve megabytes of seeded words with a natural frequency curve."""
    generator = random.Random(1)
    words = ["".join(generator.choices("eeettaaooinshrdlcumwfgypb", k=generator.randint(2, 9))) for _ in range(30000)]
    stream = generator.choices(words, [1 / (rank + 3) for rank in range(len(words))], k=1900000)
    path.write_text("".join(" ".join(stream[i : i + 10]) + "\n" for i in range(0, len(stream), 10)))


def _text() -> Path:
    return host.cached(BUILT / "text", _write_text)


def _write_repository(path: Path) -> None:
    """A git history of seeded edits to forty text files."""
    generator = random.Random(2)
    lines = _text().read_text().splitlines(keepends=True)
    files = [generator.sample(lines, 400) for _ in range(40)]
    stream = []
    for commit in range(600):
        stream.append(f"commit refs/heads/main\ncommitter A <a@example.org> {commit} +0000\ndata 5\nEdit\n")
        for number in generator.sample(range(len(files)), 3):
            for line in generator.sample(range(400), 8):
                files[number][line] = generator.choice(lines)
            content = "".join(files[number])
            stream.append(f"M 644 inline {number}.txt\ndata {len(content)}\n{content}\n")
    subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", path], check=True)
    subprocess.run(["git", "-C", path, "fast-import", "--quiet"], input="".join(stream), text=True, check=True)


def _write_picture(path: Path) -> None:
    """The text's bytes as the pixels of a PPM image, four times over."""
    path.write_bytes(b"P6 4000 3600 255\n" + (_text().read_bytes() * 4)[: 4000 * 3600 * 3])


INPUTS: dict[str, Callable[[], Path | str]] = {
    "{picture}": lambda: host.cached(BUILT / "picture", _write_picture),
    "{prime}": lambda: f"{2**3217 - 1:X}",
    "{text}": _text,
    "{repository}": lambda: host.cached(BUILT / "repository", _write_repository),
}


def build(source: Path, flags: list[str], isa: Isa) -> Path:
    """Compiles a C or Go file to a program, a Java file to a folder of classes, or Autoconf's to a script."""

    def compile_to(output: Path) -> None:
        commands: dict[str, host.Command] = {
            ".c": [isa.compiler, source, *flags, "-o", output],
            ".go": ["go", "build", *flags, "-o", output, source],
            ".ac": ["sh", "-c", 'cd "${1%/*}" && autoconf -Wnone --output "$1" "$0"', source, output],
            ".java": ["javac", *flags, "-d", output, source],
        }
        subprocess.run(commands[source.suffix], env=os.environ | {"GOARCH": isa.debian.removeprefix("i")}, check=True)

    digest = hashlib.sha256(source.read_bytes() + " ".join(flags).encode()).hexdigest()[:12]
    return host.cached(BUILT / f"{source.stem}-{isa.name}-{digest}", compile_to)


@dataclass(frozen=True)
class Workload:
    """One table of set.toml, which explains the fields."""

    name: str
    group: str
    run: str = "{built}"
    build: str = ""
    packages: list[str] = field(default_factory=list)
    isas: list[str] = field(default_factory=lambda: list(ISAS))
    repeat_text: int = 0
    spawns: bool = False

    def command(self, guest: Guest) -> list[str]:
        """The command line for this guest, once all that it needs is built."""
        words = shlex.split(self.run) + ["{text}"] * self.repeat_text
        paths = {name: make() for name, make in INPUTS.items() if name in words}
        if self.build:
            source, *flags = self.build.split()
            paths["{built}"] = build(FOLDER / source, flags, guest.isa)
        program, *arguments = (str(paths.get(word, word)) for word in words)
        return [str(guest.root / program), *arguments]


def load() -> list[Workload]:
    """Every workload, in the file's order."""
    return [Workload(name, **table) for name, table in tomllib.loads((FOLDER / "set.toml").read_text()).items()]
