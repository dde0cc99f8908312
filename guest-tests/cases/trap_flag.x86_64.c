/* With the trap flag set, SIGTRAP follows each instruction, calls, returns and
   indirect jumps included, until popf or the handler clears the flag. */
#include "case.h"

#define TRAP_FLAG 0x100

/* `stop` records the next address as one where a trap is due. The code is written in the order that it runs. */
__asm__(".macro stop; 9: .pushsection .data.stops, \"aw\"; .quad 9b; .popsection; .endm\n"
        ".pushsection .data.stops, \"aw\"; .balign 8; stops: .popsection\n"
        ".text\n"
        "walk: pushf; or %rdi, (%rsp); popf\n"
        "  lea 2f(%rip), %rdx\n"
        "  stop; call 1f\n"
        "  .subsection 1; 1: stop; jmp *%rdx; ud2; 2: stop; ret; .subsection 0\n"
        "  stop; lea 3f(%rip), %rax\n"
        "  stop; call *%rax\n"
        "  .subsection 1; 3: stop; ret $0; .subsection 0\n"
        "  stop; xor %ecx, %ecx\n"
        "  stop; jnz 4f\n"
        "  stop; jz 4f; ud2\n"
        "4: stop; pushf\n"
        "  stop; mov (%rsp), %rax\n"
        "  stop; andq $~0x100, (%rsp)\n"
        "  stop; popf\n"
        "  stop; nop; ret\n"
        ".pushsection .data.stops, \"aw\"; stops_end: .popsection\n");
extern char *stops[] __attribute__((visibility("hidden"))), *stops_end[] __attribute__((visibility("hidden")));

/* Returns the flags as pushf showed them on the way. */
long walk(long flags);

static volatile int traps, clear_after;

static void on_trap(int number, siginfo_t *info, void *context)
{
    char *want = stops + traps < stops_end ? stops[traps] : NULL;
    EXPECT(saved_pc(context) == want, "trap %d is at %p, want %p", traps, saved_pc(context), want);
    EXPECT(info->si_code == TRAP_TRACE && info->si_addr == want, "trap %d has si_code %d and si_addr %p", traps,
           info->si_code, info->si_addr);
    if (++traps == clear_after || bad)
        SAVED(context, REG_EFL) &= ~TRAP_FLAG;
}

int main(void)
{
    handle(SIGTRAP, on_trap, 0);
    for (int round = 0; round < 2; round++) {
        traps = clear_after = 0;
        EXPECT(walk(TRAP_FLAG) & TRAP_FLAG, "pushf does not show the flag");
        EXPECT(traps == stops_end - stops, "%d traps, want %d", traps, (int)(stops_end - stops));

        traps = 0, clear_after = 3;
        EXPECT(!(walk(TRAP_FLAG) & TRAP_FLAG) && traps == 3, "%d traps though the third cleared the flag", traps);

        traps = 0;
        for (int i = 0; i < HOT; i++)
            walk(0);
        EXPECT(traps == 0, "%d traps without the flag", traps);
    }
    return verdict();
}
