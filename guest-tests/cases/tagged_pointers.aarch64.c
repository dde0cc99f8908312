/* The top byte of an address is ignored, in loads, stores, atomics and branches,
   even when hot code first meets one between a comparison and its branch. */
#include "case.h"

#define TAG(pointer) ((typeof(pointer))((uintptr_t)(pointer) | 0x5aUL << 56))

static OPAQUE long load_if_equal(long *pointer, long a, long b)
{
    long value;
    __asm__("cmp %2, %3; ldr %0, [%1]; csel %0, %0, xzr, eq; cmp xzr, xzr"
            : "=&r"(value) : "r"(pointer), "r"(a), "r"(b) : "cc", "memory");
    return value;
}

static void data(void)
{
    static long word = 7;
    for (int round = 0; round < HOT; round++)
        EXPECT(load_if_equal(&word, round, -1) == 0, "an untagged load");
    EXPECT(load_if_equal(TAG(&word), 1, 1) == 7, "a tagged load");
    *(volatile long *)TAG(&word) = 8;
    __atomic_fetch_add(TAG(&word), 1, __ATOMIC_SEQ_CST);
    EXPECT(*(volatile long *)&word == 9, "tagged stores left %ld", word);
}

static OPAQUE int answer(void)
{
    return 42;
}

static void branch(void)
{
    int (*volatile function)(void) = TAG(&answer);
    for (int round = 0; round < HOT; round++)
        EXPECT(function() == 42, "a tagged call");
}

int main(void)
{
    EXPECT(in_child(data) == 0, "tagged data");
    EXPECT(in_child(branch) == 0, "tagged branches");
    return verdict();
}
