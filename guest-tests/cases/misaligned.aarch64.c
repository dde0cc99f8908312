/* An exclusive access that is not aligned, and a branch to an address that is
   not, raise SIGBUS and name that address. */
#include "case.h"
#include <setjmp.h>

static sigjmp_buf escape;
static siginfo_t fault;

static void on_fault(int number, siginfo_t *info, void *context)
{
    fault = *info;
    siglongjmp(escape, 1);
}

static void load_exclusive(char *address)
{
    __asm__ volatile("ldxr x9, [%0]" : : "r"(address) : "x9");
}

static void call(char *address)
{
    ((void (*)(void))address)();
}

static void expect_bus_error(const char *name, void (*use)(char *), char *address)
{
    memset(&fault, 0, sizeof fault);
    if (!sigsetjmp(escape, 1))
        use(address);
    EXPECT(fault.si_signo == SIGBUS && fault.si_code == BUS_ADRALN, "%s: signal %d with code %d", name, fault.si_signo,
           fault.si_code);
    EXPECT(fault.si_addr == address, "%s: si_addr is %p, want %p", name, fault.si_addr, address);
}

int main(void)
{
    handle(SIGBUS, on_fault, 0);
    expect_bus_error("ldxr", load_exclusive, map_pages(NULL, 1, RW) + 12);
    expect_bus_error("a branch into code", call, (char *)call + 2);
    return verdict();
}
