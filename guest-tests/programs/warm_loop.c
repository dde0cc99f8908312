/* Usage: warm_loop ROUNDS
   A loop of direct and indirect calls, returns, a jump table and calls into the C library. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OPAQUE __attribute__((noipa))

static OPAQUE unsigned twice(unsigned x) { return x * 2; }
static OPAQUE unsigned mix(unsigned x) { return twice(x) ^ twice(x >> 3); }
static OPAQUE unsigned measure(unsigned x) { return x + strlen("abcdefg" + x % 8); }
static OPAQUE unsigned recurse(unsigned x) { return x % 4 ? recurse(x - 1) * 3 ^ x : x; }
static unsigned (*const steps[])(unsigned) = {twice, mix, measure, recurse};

OPAQUE unsigned warm_loop(long rounds)
{
    static const void *const labels[] = {&&add, &&flip, &&call};
    unsigned x = 1;
    for (long round = 0; round < rounds; round++) {
        x = steps[round % 4](x + round);
        goto *labels[round % 3];
    add:
        x += 7;
    flip:
        x = ~x;
    call:
        x = mix(x);
    }
    return x;
}

int main(int argc, char **argv)
{
    printf("%08x\n", warm_loop(atol(argv[1])));
}
