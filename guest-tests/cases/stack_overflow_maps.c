/* Overflowing the main stack raises a catchable SIGSEGV at an unmapped address
   just below the range that /proc/self/maps labels [stack]. */
#include "case.h"
#include <setjmp.h>
#include <sys/resource.h>

static sigjmp_buf escape;
static char alt_stack[1 << 16];
static volatile unsigned long fault_addr;
static volatile int fault_code;

static void on_segv(int sig, siginfo_t *info, void *context)
{
    fault_addr = (unsigned long)info->si_addr;
    fault_code = info->si_code;
    siglongjmp(escape, 1);
}

static __attribute__((noinline)) int descend(int depth)
{
    volatile char frame[512];
    frame[0] = 1;
    return depth ? descend(depth - 1) + frame[0] : 0;
}

int main(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_STACK, &limit);
    if (limit.rlim_cur > 8 << 20) {
        limit.rlim_cur = 8 << 20;
        setrlimit(RLIMIT_STACK, &limit);
    }
    sigaltstack(&(stack_t){.ss_sp = alt_stack, .ss_size = sizeof alt_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_segv, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);
    if (!sigsetjmp(escape, 1)) {
        printf("no overflow after %d frames\n", descend(1 << 16));
        return 1;
    }
    char line[4400];
    unsigned long low = 0, high = 0, here = (unsigned long)line;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof line, maps))
        if (strstr(line, " [stack]"))
            sscanf(line, "%lx-%lx", &low, &high);
    EXPECT(low <= here && here < high, "no [stack] line covers a local variable");
    EXPECT(fault_addr < low && low - fault_addr <= 1 << 16, "the fault is not just below [stack]");
    EXPECT(fault_code == SEGV_MAPERR, "si_code is %d, want SEGV_MAPERR", fault_code);
    return verdict();
}
