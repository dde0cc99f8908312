/* A jump or call through a pointer at a fixed address follows every change to
   the pointer, also one made while its page was briefly writable, and faults
   once the page cannot be read. */
#include "case.h"

#include <setjmp.h>

__attribute__((aligned(PAGE), visibility("hidden"))) int (*volatile slots[512])(void);
int by_jump(void), by_call(void);
__asm__(".text\n"
        "by_jump: jmp *slots(%rip)\n"
        "by_call: push %rax; call *slots(%rip); pop %rcx; ret");

static int one(void) { return 1; }
static int two(void) { return 2; }

static sigjmp_buf escape;
static void *volatile fault_address;

static void on_segv(int sig, siginfo_t *info, void *context)
{
    fault_address = info->si_addr;
    siglongjmp(escape, 1);
}

static void check(int want, const char *when)
{
    for (int i = 0; i < HOT; i++)
        if (by_jump() != want || by_call() != want) {
            EXPECT(0, "%s: the old target ran", when);
            return;
        }
}

int main(void)
{
    void *page = (void *)slots;
    for (int round = 0; round < 8; round++) {
        slots[0] = round % 2 ? two : one;
        check(1 + round % 2, "after a store");
    }
    for (int round = 0; round < 8; round++) {
        mprotect(page, PAGE, RW);
        slots[0] = round % 2 ? two : one;
        mprotect(page, PAGE, PROT_READ);
        check(1 + round % 2, "after mprotect");
    }
    handle(SIGSEGV, on_segv, 0);
    mprotect(page, PAGE, PROT_NONE);
    if (!sigsetjmp(escape, 1))
        by_call();
    EXPECT(fault_address == page, "a call through an unreadable pointer did not fault on it");
    return verdict();
}
