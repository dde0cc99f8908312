/* Counts the steps by which 27 comes down to 1. */
#include <stdio.h>

volatile unsigned highest;

__attribute__((noipa)) unsigned step(unsigned value)
{
    if (value > highest)
        highest = value;
    return value % 2 ? 3 * value + 1 : value / 2;
}

int main(void)
{
    int steps = 0;
    for (unsigned value = 27; value != 1; value = step(value))
        steps++;
    printf("%d steps\n", steps);
}
