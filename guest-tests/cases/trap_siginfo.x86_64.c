/* Each instruction that traps gives the kernel's signal, code, address, trap
   number and PC, with all other registers intact. */
#include "case.h"
#include "registers.h"

__asm__(".macro trap name, instruction:vararg\n"
        "\\name: enter_test\n"
        "\\name\\()_at: \\instruction\n"
        "\\name\\()_next: leave_test\n"
        ".endm\n"
        ".text\n"
        "trap breakpoint, int3\n"
        "trap long_breakpoint, .byte 0xcd, 3\n"
        "trap undefined, ud2\n"
        "trap invalid_opcode, .byte 0x06\n"
        "trap misplaced_lock, .byte 0xf0, 0x90\n"
        "trap halt, hlt\n"
        "trap interrupt, int $0x21\n"
        "trap divide, divq zero(%rip)\n"
        "trap misaligned, movaps zero + 1(%rip), %xmm0\n"
        "trap non_canonical, mov (%rbx), %rax\n"
        "trap null_jump_table, jmp *16\n"
        "trap null_call_table, call *16\n"
        ".balign 16; zero: .quad 0, 0, 0\n");

enum { AT_PC = -1 };
#define TRAPS(X) \
    X(breakpoint, next, SIGTRAP, SI_KERNEL, 0, 3) \
    X(long_breakpoint, next, SIGTRAP, SI_KERNEL, 0, 3) \
    X(undefined, at, SIGILL, ILL_ILLOPN, AT_PC, 6) \
    X(invalid_opcode, at, SIGILL, ILL_ILLOPN, AT_PC, 6) \
    X(misplaced_lock, at, SIGILL, ILL_ILLOPN, AT_PC, 6) \
    X(halt, at, SIGSEGV, SI_KERNEL, 0, 13) \
    X(interrupt, at, SIGSEGV, SI_KERNEL, 0, 13) \
    X(divide, at, SIGFPE, FPE_INTDIV, AT_PC, 0) \
    X(misaligned, at, SIGSEGV, SI_KERNEL, 0, 13) \
    X(non_canonical, at, SIGSEGV, SI_KERNEL, 0, 13) \
    X(null_jump_table, at, SIGSEGV, SEGV_MAPERR, 16, 14) \
    X(null_call_table, at, SIGSEGV, SEGV_MAPERR, 16, 14)
#define DECLARE(name, ...) LABEL name[], name##_at[], name##_next[];
#define ROW(name, pc, ...) {#name, name, name##_##pc, name##_next, __VA_ARGS__},

TRAPS(DECLARE)
static const struct trap {
    const char *name;
    char *code, *pc, *next;
    long number, si_code, address, trap_number;
} traps[] = {TRAPS(ROW)}, *trap;
static volatile int signals;

static void on_trap(int number, siginfo_t *info, void *context)
{
    void *address = trap->address == AT_PC ? trap->pc : (void *)trap->address;
    EXPECT(number == trap->number && info->si_code == trap->si_code, "%s: signal %d with code %d, want %ld with %ld",
           trap->name, number, info->si_code, trap->number, trap->si_code);
    EXPECT(info->si_addr == address, "%s: si_addr is %p, want %p", trap->name, info->si_addr, address);
    EXPECT(saved_pc(context) == trap->pc, "%s: the PC is %p, want %p", trap->name, saved_pc(context), trap->pc);
    EXPECT(SAVED(context, REG_TRAPNO) == trap->trap_number, "%s: the trap number is %lld, want %ld", trap->name,
           SAVED(context, REG_TRAPNO), trap->trap_number);
    expect_registers(&SAVED(context, 0), SAVED(context, REG_EFL), 0, trap->name);
    SAVED_PC(context) = (long)trap->next;
    signals++;
}

int main(void)
{
    for (trap = traps; trap < traps + COUNT(traps); trap++)
        handle(trap->number, on_trap, 0);
    for (trap = traps; trap < traps + COUNT(traps); trap++)
        for (int round = 0; round < 3; round++) {
            signals = 0;
            fill_registers(round);
            before.general[REG_RBX] = 0x5a5a5a5a5a5a5a5a;
            ((void (*)(void))trap->code)();
            EXPECT(signals == 1, "%s gave %d signals", trap->name, signals);
            expect_registers(after.general, after.flags, 0, trap->name);
        }
    return verdict();
}
