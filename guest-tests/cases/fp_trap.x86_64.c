/* An unmasked SSE or x87 exception, like an integer division by zero, raises
   SIGFPE with the matching si_code. */
#include "case.h"
#include <fenv.h>
#include <setjmp.h>

static sigjmp_buf escape;
static volatile int code, int_zero, int_value = 7;
static volatile double sse_zero, sse_out;
static volatile long double x87_zero, x87_out;

static void on_fpe(int sig, siginfo_t *info, void *context)
{
    code = info->si_code;
    siglongjmp(escape, 1);
}

#define TRAPS(unmask, statement, want) do { \
    code = 0; \
    if (!sigsetjmp(escape, 1)) { \
        feenableexcept(unmask); \
        statement; \
        __asm__ volatile("fwait" ::: "memory"); \
    } \
    fesetenv(FE_DFL_ENV); \
    EXPECT(code == want, "%s: si_code %d (0 is no signal), want %s", #statement, code, #want); \
} while (0)

int main(void)
{
    sigaction(SIGFPE, &(struct sigaction){.sa_sigaction = on_fpe, .sa_flags = SA_SIGINFO}, NULL);
    TRAPS(0, int_value = int_value / int_zero, FPE_INTDIV);
    TRAPS(FE_DIVBYZERO, sse_out = 1 / sse_zero, FPE_FLTDIV);
    TRAPS(FE_INVALID, sse_out = sse_zero / sse_zero, FPE_FLTINV);
    TRAPS(FE_DIVBYZERO, x87_out = 1 / x87_zero, FPE_FLTDIV);
    return verdict();
}
