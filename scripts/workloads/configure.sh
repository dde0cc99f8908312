#!/bin/bash
# Runs the configure script that it is given in an empty folder, and under this same shell.
set -e
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"
CONFIG_SHELL=bash bash "$1" --quiet
