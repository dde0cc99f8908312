#!/bin/bash
# Many short processes, as in a configure script.
for i in $(seq 150); do
    name=$(basename "/some/folder/file-$i.txt" .txt)
    echo "$name" | tr '[:lower:]' '[:upper:]' | cut -c 3-
done
