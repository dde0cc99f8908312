/* One of the many small files that units.mk compiles, each with its own UNIT. */
#include <stdio.h>
#include <stdlib.h>

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static __attribute__((constructor)) void report(void) {
    int values[UNIT + 8];
    for (int i = 0; i < UNIT + 8; i++) values[i] = (i + UNIT) * 7919 % 101;
    qsort(values, UNIT + 8, sizeof *values, compare);
    printf("%d %d\n", UNIT, values[UNIT / 2]);
}

#if UNIT == 1
int main(void) { return 0; }
#endif
