/* Both kinds of signal frame hold the interrupted registers, segments and x87
   stack, and what a handler changes there takes effect. */
#include "case.h"
#include <execinfo.h>
#include <pthread.h>

LABEL trap_site[];
static __thread int local = 5;
static uint32_t own_gs;

static void check_and_edit(struct sigcontext *saved)
{
    EXPECT(saved->eip == (uintptr_t)trap_site && saved->trapno == 6 && saved->esi == 0x80000001, "the registers");
    EXPECT(saved->cs == 0x23 && saved->ds == 0x2b && saved->gs == own_gs && local == 5, "the segments");
    long double top;
    memcpy(&top, saved->fpstate->_st, 10);
    EXPECT(top == 1 && (saved->fpstate->tag & 0xffff) == 0x4fff, "x87 tags %lx", saved->fpstate->tag);
    memcpy(saved->fpstate->_st, &(long double){2.5}, 10);
    saved->fpstate->_xmm[3].element[0]++;
    saved->esi++;
    saved->eip += 2;
}

static void plain(int number, struct sigcontext saved)
{
    EXPECT(((uintptr_t)&number & 15) == 0 && number == SIGILL, "the plain frame is at %p", &number);
    check_and_edit(&saved);
    __asm__ volatile("" : : "m"(saved));
}

static __attribute__((regparm(3))) void with_info(int number, siginfo_t *info, ucontext_t *context)
{
    EXPECT(number == SIGILL && info->si_addr == trap_site && info->si_code == ILL_ILLOPN, "the information");
    EXPECT(context->uc_stack.ss_size == 1 << 16, "the alternate stack");
    check_and_edit((struct sigcontext *)&context->uc_mcontext);
}

static OPAQUE __attribute__((target("sse2"))) void interrupt(const char *kind)
{
    uint32_t general = 0x80000001, vector = 40;
    double top;
    __asm__ volatile("movd %1, %%xmm3; fldz; fld1\n"
                     "trap_site: ud2\n"
                     "faddp; fstpl %2; movd %%xmm3, %1"
                     : "+S"(general), "+r"(vector), "=m"(top) : : "xmm3", "st", "st(1)");
    EXPECT(general == 0x80000002 && vector == 41 && top == 2.5, "%s: %x, %u and %g", kind, general, vector, top);
}

static void unwind(int number)
{
    void *frames[16];
    int count = backtrace(frames, COUNT(frames));
    EXPECT(count > 4, "a backtrace from a handler has %d frames", count);
}

static void mark(void *flag)
{
    *(int *)flag = 1;
}

/* Cancellation unwinds from a handler, through the kernel's entry. */
static void *wait_for_ever(void *flag)
{
    pthread_cleanup_push(mark, flag);
    pause();
    pthread_cleanup_pop(0);
    return NULL;
}

int main(void)
{
    __asm__("mov %%gs, %0" : "=r"(own_gs));
    use_alternate_stack();
    signal(SIGILL, (void (*)(int))plain);
    interrupt("plain");
    handle(SIGILL, (void *)with_info, SA_ONSTACK);
    interrupt("with information");
    signal(SIGUSR1, unwind);
    raise(SIGUSR1);
    handle(SIGUSR1, (void *)unwind, 0);
    raise(SIGUSR1);

    pthread_t thread;
    int cleaned = 0;
    pthread_create(&thread, NULL, wait_for_ever, &cleaned);
    usleep(20000);
    pthread_cancel(thread);
    EXPECT(!pthread_join(thread, NULL) && cleaned, "the thread was not cleaned up");
    return verdict();
}
