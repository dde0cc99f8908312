/* A faulting store reports its exact address, PC, registers and direction;
   on return it is retried with the flags intact and the handler's edits. */
#include "case.h"

#if defined __aarch64__
#define VALUE(m) (m)->regs[9]
#define CODE "mov w9, #41; add w9, w9, #1; cmp w9, w9\nthe_store: str w9, [%1]; cset %w0, cs"
#define SCRATCH "x9"
static int was_write(mcontext_t *m)
{
    for (struct _aarch64_ctx *at = (void *)m->__reserved; at->magic; at = (void *)at + at->size)
        if (at->magic == ESR_MAGIC)
            return ((struct esr_context *)at)->esr >> 6 & 1;
    return 0;
}
#else
#ifdef __i386__
#define REG_RCX REG_ECX
#endif
#define VALUE(m) (m)->gregs[REG_RCX]
#define CODE "mov $41, %%ecx; stc; inc %%ecx\nthe_store: mov %%ecx, (%1); setc %0"
#define SCRATCH "ecx"
#define was_write(m) ((m)->gregs[REG_ERR] >> 1 & 1)
#endif

extern char the_store[] __attribute__((visibility("hidden")));
static int *page;

static void on_segv(int sig, siginfo_t *info, void *context)
{
    mcontext_t *m = &((ucontext_t *)context)->uc_mcontext;
    EXPECT(info->si_addr == page + 5, "si_addr is not the store's address");
    EXPECT(info->si_code == SEGV_ACCERR, "si_code is %d, want SEGV_ACCERR", info->si_code);
    EXPECT(saved_pc(context) == the_store, "the saved PC is not the store");
    EXPECT(VALUE(m) == 42, "the saved register is %ld, want 42", (long)VALUE(m));
    EXPECT(was_write(m), "the context does not mark the access as a write");
    VALUE(m) = 77;
    mprotect(page, getpagesize(), PROT_READ | PROT_WRITE);
}

int main(void)
{
    unsigned char carry;
    page = mmap(NULL, getpagesize(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_segv, .sa_flags = SA_SIGINFO}, NULL);
#ifdef __aarch64__
    __asm__ volatile(CODE : "=r"(carry) : "r"(page + 5) : SCRATCH, "cc", "memory");
#else
    __asm__ volatile(CODE : "=q"(carry) : "r"(page + 5) : SCRATCH, "cc", "memory");
#endif
    EXPECT(page[5] == 77, "the retried store wrote %d, want 77", page[5]);
    EXPECT(carry == 1, "the carry flag was lost");
    return verdict();
}
