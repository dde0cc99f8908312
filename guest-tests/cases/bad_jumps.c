/* Running into memory that is unmapped, not executable or past the end of its
   file faults at the first instruction that cannot be fetched, and no earlier. */
#include "code.h"
#include <setjmp.h>

static sigjmp_buf escape;
static siginfo_t fault;
static char *volatile fault_pc;

static void on_fault(int number, siginfo_t *info, void *context)
{
    fault = *info;
    fault_pc = saved_pc(context);
    siglongjmp(escape, 1);
}

static void expect_fault_at(const char *name, char *code, char *pc, char *address, int number, int si_code)
{
    if (!sigsetjmp(escape, 1)) {
        expect_calls(code, 1, -1, name);
        return;
    }
    EXPECT(fault.si_signo == number && fault.si_code == si_code, "%s: signal %d with code %d, want %d with %d", name,
           fault.si_signo, fault.si_code, number, si_code);
    EXPECT(fault.si_addr == address, "%s: si_addr is %p, want %p", name, fault.si_addr, address);
    EXPECT(fault_pc == pc, "%s: the PC is %p, want %p", name, fault_pc, pc);
}

static void expect_fault(const char *name, char *code, int number, int si_code)
{
    expect_fault_at(name, code, code, code, number, si_code);
}

int main(void)
{
    handle(SIGSEGV, on_fault, 0);
    handle(SIGBUS, on_fault, 0);
    expect_fault("a null pointer", NULL, SIGSEGV, SEGV_MAPERR);

    static uint32_t data[2];
    emit_return(data, 1);
    expect_fault("static data", (char *)data, SIGSEGV, SEGV_ACCERR);
    uint32_t local[2];
    emit_return(local, 1);
    expect_fault("the stack", (char *)local, SIGSEGV, SEGV_ACCERR);

    char *page = map_pages(NULL, 3, RWX) + PAGE, *end = page + PAGE;
    write_function(page, 1);
    expect_calls(page, HOT, 1, "writing code");
    mprotect(page, PAGE, RW);
    expect_fault("hot code made data", page, SIGSEGV, SEGV_ACCERR);
    mprotect(page, PAGE, RX);
    expect_calls(page, HOT, 1, "making it code again");
    munmap(page, PAGE);
    expect_fault("hot code unmapped", page, SIGSEGV, SEGV_MAPERR);

    /* On either ISA, the first instruction of a function placed here starts on one page, and the next does not. */
    char *last = end - 4;
    map_pages(page, 2, RWX);
    write_function(last, 2);
    mprotect(end, PAGE, RW);
#ifdef __aarch64__
    expect_fault_at("running off a page", last, end, end, SIGSEGV, SEGV_ACCERR);
#else
    expect_fault_at("an instruction on two pages", last, last, end, SIGSEGV, SEGV_ACCERR);
    memset(last - 4, 0x90, 4);
    expect_fault_at("nops before it", last - 4, last, end, SIGSEGV, SEGV_ACCERR);
#endif
    mprotect(end, PAGE, RX);
    expect_calls(last, 1, 2, "making the second page code");

    expect_fault("past the end of a file", mmap(NULL, PAGE, RX, MAP_PRIVATE, memfd_create("empty", 0), 0), SIGBUS,
                 BUS_ADRERR);
    return verdict();
}
