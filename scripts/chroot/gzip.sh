#!/bin/sh
# Configures, builds and tests GNU gzip.
set -eu
tar --extract --no-same-owner --strip-components=1 --file /input/gzip_*.orig.tar.*z
./configure >&2
make -j2 >&2
echo "PASS: built $(./gzip --version | head -n 1)"
make -j2 check
