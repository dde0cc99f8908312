/* GCC's nested functions run through trampolines that it writes on an
   executable stack, at the same address each time, in any thread. */
#include "case.h"
#include <pthread.h>

static OPAQUE int apply(int (*function)(int), int argument)
{
    return function(argument);
}

static OPAQUE int add(int amount, int to)
{
    int nested(int value) { return value + amount; }
    return apply(nested, to);
}

static OPAQUE int multiply(int amount, int to)
{
    int nested(int value) { return value * amount; }
    return apply(nested, to);
}

static void *alternate(void *unused)
{
    for (int round = 0; round < 2000; round++) {
        EXPECT(add(round, 3) == round + 3, "round %d did not add", round);
        EXPECT(multiply(round, 3) == round * 3, "round %d did not multiply", round);
    }
    return NULL;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    alternate(NULL);
}

int main(void)
{
    alternate(NULL);
    /* The signal's frame goes on a page that has held code. */
    handle(SIGUSR1, on_signal, 0);
    raise(SIGUSR1);
    pthread_t thread;
    EXPECT(!pthread_create(&thread, NULL, alternate, NULL) && !pthread_join(thread, NULL), "no thread");
    return verdict();
}
