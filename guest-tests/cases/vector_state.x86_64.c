/* AVX registers, MXCSR and the x87 stack survive system calls and signal
   handlers. A handler starts with clean state, finds the old one in its frame,
   and can edit it there. */
#include "case.h"
#include <sys/syscall.h>
#include <xmmintrin.h>

#define DEFAULT_MXCSR 0x1f80
#define ODD_MXCSR 0xffa1 /* flush to zero, round to zero, two sticky flags */
#define UPPER_HALVES 576 /* their offset in an XSAVE area */
#define YMM_NUMBERS "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15"

struct state {
    uint8_t ymm[16][32];
    double x87;
    uint32_t mxcsr;
} given, found;

/* Loads `given`, interrupts itself and stores `found`. */
__asm__(".macro around name, instructions:vararg\n"
        "\\name: mov %rdx, %rax\n"
        "  .irp n, " YMM_NUMBERS "; vmovdqu given + 32 * \\n(%rip), %ymm\\n; .endr\n"
        "  fldl given + 512(%rip); ldmxcsr given + 520(%rip)\n"
        "  \\instructions\n"
        "  jmp store_state\n"
        ".endm\n"
        ".text\n"
        "around by_system_call, syscall\n"
        "around by_breakpoint, int3\n"
        "store_state:\n"
        "  .irp n, " YMM_NUMBERS "; vmovdqu %ymm\\n, found + 32 * \\n(%rip); .endr\n"
        "  fstpl found + 512(%rip); stmxcsr found + 520(%rip)\n"
        "  vzeroupper; ret\n");
void by_system_call(long first, long second, long number), by_breakpoint(void);

static volatile int editing, handled;

static void on_signal(int number, siginfo_t *info, void *context)
{
    EXPECT(_mm_getcsr() == DEFAULT_MXCSR, "the handler starts with MXCSR %#x", _mm_getcsr());
    fpregset_t saved = ((ucontext_t *)context)->uc_mcontext.fpregs;
    uint8_t (*uppers)[16] = (void *)((char *)saved + UPPER_HALVES);
    EXPECT(saved->mxcsr == ODD_MXCSR, "the frame has MXCSR %#x", saved->mxcsr);
    long double top;
    memcpy(&top, saved->_st, sizeof top);
    EXPECT(top == given.x87, "the frame lacks st(0)");
    for (int i = 0; i < 16; i++)
        EXPECT(!memcmp(&saved->_xmm[i], given.ymm[i], 16) && !memcmp(uppers[i], given.ymm[i] + 16, 16),
               "the frame lacks ymm%d", i);
    if (editing) {
        *(uint8_t *)&saved->_xmm[3] = ++given.ymm[3][0];
        uppers[12][15] = ++given.ymm[12][31];
    }
    __asm__ volatile("vzeroall; fninit" ::: "memory");
    handled++;
}

static void expect_state(const char *after)
{
    _mm_setcsr(DEFAULT_MXCSR);
    for (int i = 0; i < 16; i++)
        EXPECT(!memcmp(found.ymm[i], given.ymm[i], 32), "ymm%d is wrong after %s", i, after);
    EXPECT(found.x87 == given.x87, "st(0) is %g after %s", found.x87, after);
    EXPECT(found.mxcsr == given.mxcsr, "MXCSR is %#x after %s", found.mxcsr, after);
}

int main(void)
{
    handle(SIGUSR1, on_signal, 0);
    handle(SIGTRAP, on_signal, 0);
    for (int round = 0; round < 200; round++) {
        for (int i = 0; i < 16 * 32; i++)
            given.ymm[i / 32][i % 32] = i * 7 + i / 32 + round;
        given.x87 = round + 0.5;
        given.mxcsr = ODD_MXCSR;
        editing = round % 2;

        by_system_call(0, 0, SYS_getppid);
        expect_state("getppid");
        by_system_call(0, 0, SYS_brk);
        expect_state("brk");
        by_system_call(getpid(), SIGUSR1, SYS_kill);
        expect_state("a signal from kill");
        by_breakpoint();
        expect_state("a breakpoint");
    }
    EXPECT(handled == 400, "%d signals were handled, want 400", handled);
    return verdict();
}
