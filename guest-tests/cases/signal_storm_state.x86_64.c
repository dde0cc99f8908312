/* Wherever an asynchronous signal lands in a loop of calls, returns, indirect
   jumps and system calls, the handler sees the start of one of the loop's
   instructions with exactly its state, and no instruction is lost or repeated. */
#include "storm.h"
#include "registers.h"

#define SIGNALS 20000

/* The state in which an instruction starts. */
struct step {
    char *pc;
    long stack_depth, r15, ignored_registers;
};
LABEL storm[], top[], with_system_call[], without_system_call[], finish[], rax_target[], rdx_target[], steps[],
    steps_end[];

void *volatile next_lap, *volatile middle;
volatile long laps, loop_stack;

/* The loop is written in the order that it runs, with callees in subsections. r15 counts the `tick`s in a lap. */
__asm__(".macro step instruction:vararg\n"
        "9: \\instruction\n"
        "  .pushsection .data.steps, \"aw\"; .quad 9b, depth, ticks, ignored; .popsection\n"
        ".endm\n"
        ".macro tick; step lea 1(%r15), %r15; .set ticks, ticks + 1; .endm\n"
        ".macro descend; .set depth, depth + 8; .subsection depth; .endm\n"
        ".macro return; tick; step ret; .set depth, depth - 8; .subsection depth; tick; .endm\n"
        /* Passes two registers through both ends of the red zone. */
        ".macro stash; step mov %rbx, -8(%rsp); step mov %rbp, -128(%rsp); .endm\n"
        ".macro fetch; step mov -8(%rsp), %rbx; step mov -128(%rsp), %rbp; tick; .endm\n"
        ".pushsection .data.steps, \"aw\"; .balign 8; steps: .popsection\n"
        ".data; memory_callee: .quad 3f\n"
        ".text\n"
        ".set depth, 0; .set ticks, 0; .set ignored, 1 << 7\n"
        "storm: enter_test; mov %rsp, loop_stack(%rip)\n"
        "top: step mov $0, %r15d; .set ignored, 0\n"
        "  step call 1f; descend\n"
        "  1: tick; step call *%rdx; descend\n"
        "    rdx_target: stash; step jmp *%rax; ud2\n"
        "    rax_target: fetch; return\n"
        "  step call *memory_callee(%rip); descend\n"
        "    3: tick; step jrcxz 4f; step jo 4f; 4: return\n"
        "  return\n"
        "  stash; step jmp *middle(%rip)\n"
        "with_system_call: step mov $110, %eax\n"
        "  .set ignored, 1 << 3 | 1 << 13 | 1 << 14\n"
        "  step syscall\n"
        "  step mov before + 3 * 8(%rip), %r11\n"
        "  step mov before + 13 * 8(%rip), %rax\n"
        "  step mov before + 14 * 8(%rip), %rcx\n"
        "  .set ignored, 0\n"
        "without_system_call: fetch\n"
        "  step paddq %xmm1, %xmm0; step movq %xmm0, laps(%rip)\n"
        "  step jmp *next_lap(%rip)\n"
        "finish: leave_test\n"
        ".pushsection .data.steps, \"aw\"; steps_end: .popsection\n");

static void check(void *context)
{
    const struct step *step = (const struct step *)steps;
    while (step < (const struct step *)steps_end && step->pc != saved_pc(context))
        step++;
    if (step == (const struct step *)steps_end) {
        EXPECT(0, "the PC %p is no instruction of the loop at %p", saved_pc(context), top);
        return;
    }
    char where[32];
    snprintf(where, sizeof where, "at step %d", (int)(step - (const struct step *)steps));
    before.general[REG_R15] = step->r15;
    expect_registers(&SAVED(context, 0), SAVED(context, REG_EFL), step->ignored_registers, where);
    long depth = loop_stack - SAVED(context, REG_RSP);
    EXPECT(depth == step->stack_depth, "%s: the stack is %ld deep, want %ld", where, depth, step->stack_depth);
}

static volatile int signals_left;

static void on_alarm(int number, siginfo_t *info, void *context)
{
    static long last_laps;
    if (laps)
        check(context);
    if (bad || (laps && !--signals_left))
        next_lap = finish;
    else
        strike_soon(laps != last_laps);
    last_laps = laps;
}

int main(void)
{
    prepare_storm(on_alarm);
    for (int round = 0; round < 4 && !bad; round++) {
        fill_registers(round);
        before.general[REG_RAX] = (uint64_t)rax_target;
        before.general[REG_RDX] = (uint64_t)rdx_target;
        middle = round == 3 ? with_system_call : without_system_call;
        next_lap = top;
        laps = 0;
        signals_left = SIGNALS / 4;
        strike_soon(1);
        /* These two arguments are xmm0 and xmm1, whose bits count the laps. */
        ((void (*)(double, double))storm)(0, 0x1p-1074);
        expect_registers(after.general, after.flags, 1 << REG_R15, "after the loop");
    }
    return verdict();
}
