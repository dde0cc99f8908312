/* Recursion is limited only by the program's own stack. */
#include "case.h"
#include <pthread.h>

#define DEPTH 2000000

static unsigned odd(unsigned depth);
static unsigned (*volatile indirect_odd)(unsigned) = odd;

static OPAQUE unsigned even(unsigned depth)
{
    return depth ? indirect_odd(depth - 1) * 5 ^ depth : 1;
}

static OPAQUE unsigned odd(unsigned depth)
{
    return even(depth - 1) * 3 ^ depth;
}

static void *recurse(void *unused)
{
    unsigned want = 1;
    for (unsigned depth = 1; depth <= DEPTH; depth++)
        want = want * (depth % 2 ? 3 : 5) ^ depth;
    for (int round = 0; round < 2; round++)
        EXPECT(even(DEPTH) == want, "descent %d gave the wrong result", round);
    return NULL;
}

int main(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, DEPTH * 64L);
    EXPECT(!pthread_create(&thread, &attributes, recurse, NULL) && !pthread_join(thread, NULL), "no thread");
    return verdict();
}
