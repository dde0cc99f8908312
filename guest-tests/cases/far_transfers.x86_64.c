/* Far calls, jumps and returns within the program's own code segment work, as do `iretq`, which programs use to
   serialize, and loading a selector into gs. A bad selector or pointer faults at the instruction. */
#include "case.h"
#include <asm/prctl.h>
#include <setjmp.h>
#include <sys/syscall.h>

long far_return(long), interrupt_return(long flags, long selector), far_call(void *pointer), far_jump(void *pointer);
LABEL faulting_iret[], faulting_call[];
__asm__("far_return: push $0x33; lea 1f(%rip), %rax; push %rax; lretq\n"
        "1: lea 1(%rdi), %rax; ret\n"
        "interrupt_return: mov %rsp, %rax; push $0x2b; push %rax; push %rdi; push %rsi; lea 1f(%rip), %rax; push %rax\n"
        "faulting_iret: iretq\n"
        "1: pushf; pop %rax; ret\n"
        /* These have 32-bit offsets, the only kind that every processor has, so they run from low memory. */
        "far_call: faulting_call: lcall *(%rdi); ret\n"
        "far_jump: ljmp *(%rdi)");

static sigjmp_buf recovery;
static char *volatile faulted_at;

static void on_fault(int number, siginfo_t *info, void *context)
{
    faulted_at = saved_pc(context);
    siglongjmp(recovery, 1);
}

int main(void)
{
    char *low = mmap(NULL, PAGE, RWX, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    memcpy(low, "\xff\x1f\xc3", 3);                   /* lcall *(%rdi); ret */
    memcpy(low + 16, "\xb8\x07\x00\x00\x00\xcb", 6);  /* mov $7, %eax; lret */
    memcpy(low + 32, "\xb8\x08\x00\x00\x00\xc3", 6);  /* mov $8, %eax; ret */
    for (long round = 0; round < 300; round++) {
        EXPECT(far_return(round) == round + 1, "lretq went astray");
        long flags = round % 2 ? 0xa83 : 0x246;
        EXPECT(interrupt_return(flags, 0x33) == flags, "iretq did not load the flags");
        EXPECT(((long (*)(void *))low)((uint32_t[]){(uintptr_t)low + 16, 0x33}) == 7, "lcall went astray");
        EXPECT(far_jump((uint32_t[]){(uintptr_t)low + 32, 0x33}) == 8, "ljmp went astray");
    }

    static long value = 5;
    long base = -1, read = 0;
    syscall(SYS_arch_prctl, ARCH_SET_GS, PAGE);
    __asm__ volatile("mov %k2, %%gs; mov %%gs:(%1), %0" : "=r"(read) : "r"(&value), "r"(0x2b) : "memory");
    syscall(SYS_arch_prctl, ARCH_GET_GS, &base);
    EXPECT(read == value && base == 0, "a flat selector left the base of gs at %#lx", base);
    __asm__ volatile("mov %%gs, %k0" : "=r"(read));
    EXPECT(read == 0x2b, "gs holds %#lx", read);
    __asm__ volatile("sub $128, %%rsp; push $0; pop %%gs; push %%gs; pop %0; add $128, %%rsp" : "=r"(read));
    EXPECT((uint16_t)read == 0, "gs holds %#lx after pop", read);

    handle(SIGSEGV, on_fault, 0);
    if (!sigsetjmp(recovery, 1))
        interrupt_return(0x202, 0x10);
    EXPECT(faulted_at == faulting_iret, "iretq to the kernel's segment faulted at %p", faulted_at);
    if (!sigsetjmp(recovery, 1))
        far_call(NULL);
    EXPECT(faulted_at == faulting_call, "lcall through a null pointer faulted at %p", faulted_at);
    return verdict();
}
