#!/bin/sh -eu
# Shows what an interpreter line passes on.
echo "$0 has flags $-"
printf '[%s]\n' "$@"
