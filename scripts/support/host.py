"""This machine: where things are kept, installing packages, building weft and running a process with a time limit."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft"
ENVIRONMENT = {"LC_ALL": "C", "PATH": "/usr/bin:/bin", "PYTHONHASHSEED": "0", "WEFT_DISK_CACHE": "off"}

Command = Sequence[str | Path]
_TURNS: dict[Path, threading.Lock] = {}


def install(packages: Iterable[str]) -> None:
    """Installs those of the Debian packages that are missing."""
    subprocess.run([SCRIPTS / "install-packages", *sorted(set(packages))], check=True)


def build_weft() -> Path:
    """Brings the release build up to date and returns its path."""
    command = ["cargo", "build", "--release", "--package", "weft", "--message-format", "json-render-diagnostics"]
    build = subprocess.run(command, cwd=SCRIPTS.parent, stdout=subprocess.PIPE, check=False)
    if build.returncode:
        sys.exit("weft does not build; mend that, or name a binary with --weft")
    messages = map(json.loads, build.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """Returns `path`, first having `make` create it under another name, so that an interruption leaves no half."""
    with _TURNS.setdefault(path, threading.Lock()):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
            make(partial)
            partial.rename(path)
    return path


@dataclass(frozen=True)
class Outcome:
    """How a process ended: its exit status, minus the signal that killed it, or None if its time ran out."""

    status: int | None
    output: bytes
    errors: bytes

    def describe(self) -> str:
        """The ending in words, with the last line of standard error."""
        if self.status is None:
            ending = "ran out of time"
        elif self.status < 0:
            ending = f"killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        else:
            ending = f"exit status {self.status}"
        return ": ".join([ending, *self.errors.decode(errors="replace").strip().splitlines()[-1:]])


def run(command: Command, seconds: float, folder: Path | None = None) -> Outcome:
    """Runs a command in a small fixed environment. Nothing in its process group outlives it or the time limit."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            process_group=0,
        )
        limit = threading.Timer(seconds, os.kill, [child.pid, signal.SIGKILL])
        limit.start()
        try:
            # Left unreaped, the child keeps its group's id from being reused.
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        finally:
            limit.cancel()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        status = child.wait()
        output.seek(0)
        errors.seek(0)
        return Outcome(None if status == -signal.SIGKILL else status, output.read(), errors.read())
