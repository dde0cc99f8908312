#!/bin/bash
# Compiles and links a C program, and runs it.
set -e
cat >main.c <<'C'
#include <math.h>
#include <stdio.h>
int main(int count, char **arguments) { printf("%.6f\n", cbrt(count + 1.0)); }
C
gcc -O2 -c main.c
gcc main.o -lm -o main
cksum main.o main
./main
