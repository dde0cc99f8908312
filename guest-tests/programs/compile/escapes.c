/* Each kind of decision of escape analysis. A comment that starts with two slashes gives what `weft compile -m` must
   say of its line at -O0, with a bar between two remarks. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHOW(value) printf("%s = %ld\n", #value, (long)(value))

struct point { long x, y, z; };
static void *kept;

static long last_before(int *end) { return end[-1]; }

static long neighbours(void) {
    int i; // i escapes: its address is passed to sscanf
    int sum = 0; // sum does not escape: kept in a register
    sscanf("10", "%d", &i);
    while (i) sum += i--;
    return sum;
}

static long past_the_end(void) {
    int only = 5; // only escapes: its address is passed to last_before
    for (int i = 0; i < 3; i++) only *= 2;
    return last_before(&only + 1);
}

/* On AArch64 this only returns. */
__attribute__((noipa, optimize("O2"))) static int *same(int *p) { return p; }

static long handed_back(void) {
    int count = 1; // count escapes: its address is passed to same
    int *p = same(&count);
    for (int i = 0; i < 3; i++) *p += count;
    return count;
}

static long through_pointers(void) {
    int near = 1; // near does not escape: kept in a register
    int far = 2; // far escapes: its address is stored in memory
    int *p = &near, *q = &far; // p does not escape: kept in a register | q escapes: its address is stored in memory
    kept = &q;
    for (int i = 0; i < 4; i++) *p += far, **(int **)kept += near;
    return near * 1000 + far;
}

static long chosen(int n) {
    int a = 1; // a does not escape: stays in memory, as its address is indexed or chosen at run time
    int b = 2; // b does not escape: stays in memory, as its address is indexed or chosen at run time
    for (int i = 0; i < n; i++) *(i % 3 ? &a : &b) += a + b;
    return a * 1000 + b;
}

static long shapes(int n) {
    struct { long low, high; } range; // range does not escape: kept in registers
    volatile int watched = 0; // watched does not escape: stays in memory, as it is volatile
    range.low = range.high = 0;
    for (int i = 0; i < n; i++) range.low -= i, range.high += 2 * i, watched++;
    return range.high - range.low + watched;
}

static long indexed(int n) {
    int squares[4]; // squares does not escape: stays in memory, as its address is indexed or chosen at run time
    for (int i = 0; i < 4; i++) squares[i] = i * i;
    return squares[n];
}

static long measured(int n) {
    char text[8]; // text escapes: its address is passed to strlen
    for (int i = 0; i < 4; i++) text[i] = i < n;
    return strlen(text);
}

static long on_the_stack(int a, int b, int c, int d, int e, int f, int g, int h,
                         int last) { // last does not escape: stays in memory, as it is passed on the stack
    return a + b + c + d + e + f + g + h + last;
}

static long jumps(void) {
    jmp_buf place;
    int tries = 3; // tries escapes: its function calls setjmp
    return setjmp(place) ? 0 : tries;
}

static long sized_late(int n) { // n escapes: its function sizes or aligns its frame at run time
    char bytes[n];
    return memset(bytes, 1, n) != NULL;
}

static long cases(int n) { // n does not escape: kept in a register
    switch (n) {
    case 0: return n + 5;
    case 1: n += 7;
    case 2: return n * 3;
    case 3: return n - 9;
    case 4: return n << 4;
    case 5: return ~n;
    default: return n;
    }
}

static long moved(long n) {
    long total = 0;
    for (long i = 0; i < n; i++) {
        struct point *p = malloc(sizeof *p); // malloc(24) does not escape: moved to the frame
        if (!p) abort();
        p->x = i, p->y = total, p->z = 3;
        SHOW(cases(i));
        total += p->x * p->y + p->z;
        free(p);
    }
    return total;
}

static long moved_arrays(int n) {
    int *a = malloc(40); // malloc(40) does not escape: moved to the frame
    int *b = malloc(40); // malloc(40) does not escape: moved to the frame
    for (int i = 0; i < 10; i++) a[i] = i, b[i] = n * i;
    long result = a[n] + b[n + 1];
    free(a);
    free(b);
    return result;
}

static struct point *returned(long x) {
    struct point *p = malloc(sizeof *p); // malloc(24) escapes: returned
    p->x = x;
    return p;
}

static long given_away(void) {
    char *text = malloc(8); // malloc(8) escapes: passed to sprintf
    long *cell = malloc(8); // malloc(8) escapes: stored in memory
    *cell = sprintf(text, "%d", 12345);
    kept = cell;
    free(text);
    return *(long *)kept;
}

static long two_at_once(int n) {
    long *previous = NULL, total = 0;
    for (int i = 0; i < n; i++) {
        long *current = malloc(8); // malloc(8) escapes: its pointer is mixed with others
        *current = i;
        if (previous) total += *previous * 10 + *current;
        previous = current;
    }
    return total;
}

static long too_large(int n) {
    char *large = malloc(4096); // malloc(4096) does not escape: stays on the heap, as a frame takes at most 256 bytes
    char *unknown = malloc(n); // malloc does not escape: stays on the heap, as its size is not a constant
    large[4095] = unknown[0] = n;
    long result = large[4095] + unknown[0];
    free(large);
    free(unknown);
    return result;
}

static long deep(int n) {
    long *cell = malloc(8); // malloc(8) does not escape: stays on the heap, as its function is recursive
    *cell = n;
    long result = n ? deep(n - 1) + *cell : 0;
    free(cell);
    return result;
}

int main(void) {
    SHOW(neighbours());
    SHOW(past_the_end());
    SHOW(handed_back());
    SHOW(through_pointers());
    SHOW(chosen(7));
    SHOW(shapes(6));
    SHOW(indexed(3));
    SHOW(measured(3));
    SHOW(on_the_stack(1, 2, 3, 4, 5, 6, 7, 8, 9));
    SHOW(jumps());
    SHOW(sized_late(5));
    SHOW(moved(7));
    SHOW(moved_arrays(4));
    SHOW(returned(1)->x + returned(2)->x);
    SHOW(given_away());
    SHOW(two_at_once(4));
    SHOW(too_large(9));
    SHOW(deep(5));
}
