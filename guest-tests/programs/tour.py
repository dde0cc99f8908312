"""Threads, processes, signals, C extensions and calls back from C."""

import ctypes
import hashlib
import json
import math
import os
import signal
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal


def digest(seed: int) -> str:
    text = json.dumps([math.isqrt(seed * n**5) for n in range(2000)])
    return hashlib.sha256(zlib.compress(text.encode())).hexdigest()[:16]


with ThreadPoolExecutor(3) as pool:
    print(*pool.map(digest, range(6)))
print(Decimal(2).sqrt(), f"{math.gamma(4.5):.12f}", pow(3, 10**20, 10**9 + 7))

numbers = (ctypes.c_int * 6)(5, 1, 7, 33, 99, 2)
pointer = ctypes.POINTER(ctypes.c_int)
compare = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(lambda a, b: a[0] - b[0])
ctypes.CDLL(None).qsort(numbers, len(numbers), ctypes.sizeof(ctypes.c_int), compare)
print(list(numbers))

signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    while True:
        pass
except KeyboardInterrupt:
    print("interrupted")

print(subprocess.run([sys.executable, "-S", "-c", "print(6 * 7)"], capture_output=True, check=True).stdout, flush=True)
if os.fork() == 0:
    os.abort()
print(signal.Signals(os.WTERMSIG(os.wait()[1])).name)
sys.exit(3)
