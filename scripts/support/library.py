"""What `scripts/bench --library` times: a `Machine`, beside Unicorn and native code."""

import subprocess
import sys
from pathlib import Path

from support import host, workloads
from support.guests import X86_64

UNICORN = "unicorn==2.1.4"
SOURCES = workloads.FOLDER / "library"
ROWS = {
    "create": "A new machine, one call, and drop",
    "call-in": "A call into the guest",
    "call-out": "A call out to the host",
    "native-loop": "A round of loads and stores, natively",
    "loop": "The same in the guest",
    "fuel-loop": "The same with fuel",
    "restore": "Four dirty pages, and a restore",
    "restore-1g": "The same with 1 GiB in use",
}


def _output(command: host.Command) -> list[list[str]]:
    text = subprocess.run(command, cwd=host.SCRIPTS.parent, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [line.split() for line in text.splitlines()]


def _install_unicorn(folder: Path) -> None:
    _output([sys.executable, "-m", "venv", folder])
    _output([folder / "bin/python", "-m", "pip", "install", "--quiet", "--target", folder, UNICORN])


def report() -> None:
    """Prints the table."""
    host.install([*X86_64.packages, "binutils", "python3-venv"])
    guest = workloads.build(SOURCES / "guest.c", ["-O2", "-static", "-nostdlib", "-Wl,-e,add"], X86_64)
    unicorn = host.cached(workloads.BUILT / UNICORN, _install_unicorn) / "unicorn"
    flags = ["-O2", f"-I{unicorn}/include", f"{unicorn}/lib/libunicorn.so.2", f"-Wl,-rpath,{unicorn}/lib"]
    peer = workloads.build(SOURCES / "peer.c", flags, X86_64)
    addresses = {name: address for address, _, name in _output(["nm", "--radix=d", "--defined-only", guest])}
    commands: list[host.Command] = [
        ["cargo", "bench", "--quiet", "--package", "weft", "--bench", "library", "--", guest],
        [peer, guest, *(addresses[name] for name in ("add", "host", "call_out", "churn"))],
    ]
    ours, theirs = ({name: f"{float(time):.2f}" for name, time in _output(command)} for command in commands)
    ours["native-loop"] = theirs["native-loop"]
    print(f"{'nanoseconds':<40}{'weft':>12}{'Unicorn':>12}")
    for name, label in ROWS.items():
        print(f"{label:<40}{ours[name]:>12}{theirs.get(name, '-'):>12}")
