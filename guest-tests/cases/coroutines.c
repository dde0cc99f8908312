/* Coroutines that switch stacks from inside nested calls each return through their own frames. */
#include "case.h"
#include <ucontext.h>

enum { COROUTINES = 5, ROUNDS = 3000, STACK_PAGES = 16 };

static ucontext_t scheduler, contexts[COROUTINES];
static unsigned results[COROUTINES];
static int finished, switching;

static OPAQUE unsigned nest(int self, int depth, unsigned value)
{
    if (!depth) {
        if (switching)
            swapcontext(&contexts[self], &scheduler);
        return value;
    }
    /* Two call sites, so that a return to the wrong one shows. */
    if ((self + depth) % 2)
        return nest(self, depth - 1, value + 1) * 3 ^ depth;
    return nest(self, depth - 1, value ^ 5) / 2 + self;
}

static unsigned work(int self)
{
    unsigned value = self;
    for (int round = 0; round < ROUNDS; round++)
        value = nest(self, (round + self) % 23, value + round);
    return value;
}

static void coroutine(int self)
{
    results[self] = work(self);
    finished++;
}

int main(void)
{
    for (int i = 0; i < COROUTINES; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = (stack_t){.ss_sp = map_pages(NULL, STACK_PAGES, RW), .ss_size = STACK_PAGES * PAGE};
        contexts[i].uc_link = &scheduler;
        makecontext(&contexts[i], (void (*)(void))coroutine, 1, i);
    }
    switching = 1;
    for (int turn = 0; finished < COROUTINES; turn++)
        swapcontext(&scheduler, &contexts[turn % COROUTINES]);
    switching = 0;
    for (int i = 0; i < COROUTINES; i++)
        EXPECT(results[i] == work(i), "coroutine %d gave %u, want %u", i, results[i], work(i));
    return verdict();
}
