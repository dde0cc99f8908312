/* Raising RLIMIT_STACK takes effect at once: getrlimit reports the new value
   and the main stack grows past the limit the process started with. */
#include "case.h"
#include <setjmp.h>
#include <sys/resource.h>

static sigjmp_buf escape;
static char alt_stack[1 << 16];
static volatile int kib_used;

static void on_segv(int sig)
{
    siglongjmp(escape, 1);
}

static __attribute__((noinline)) int descend(int kib)
{
    volatile char frame[1024];
    frame[0] = 1;
    kib_used++;
    return kib ? descend(kib - 1) + frame[0] : 0;
}

int main(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    limit.rlim_cur = 48 << 20;
    EXPECT(!setrlimit(RLIMIT_STACK, &limit), "setrlimit: %m");
    getrlimit(RLIMIT_STACK, &limit);
    EXPECT(limit.rlim_cur == 48 << 20, "the limit reads back as %lu MiB, want 48",
           (unsigned long)(limit.rlim_cur >> 20));

    sigaltstack(&(stack_t){.ss_sp = alt_stack, .ss_size = sizeof alt_stack}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_segv, .sa_flags = SA_ONSTACK}, NULL);
    if (!sigsetjmp(escape, 1))
        descend(24 << 10);
    EXPECT(kib_used > 24 << 10, "the stack ended after about %d MiB of 24", (kib_used + 512) >> 10);
    return verdict();
}
