/* The gs base is the program's own: it starts as zero, takes part in every form
   of address, is inherited by new threads and children, and is per thread. */
#include "case.h"
#include <asm/prctl.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#define HWCAP2_FSGSBASE 2

static long first[8], second[8] = {22};

static long *base(void)
{
    long *value = (long *)-1;
    syscall(SYS_arch_prctl, ARCH_GET_GS, &value);
    return value;
}

static long load(long offset)
{
    long value;
    __asm__ volatile("mov %%gs:(%1), %0" : "=r"(value) : "r"(offset) : "memory");
    return value;
}

static long answer(void)
{
    return 42;
}

#define YIELDS(want, code) do { \
    long got; \
    __asm__ volatile("mov $1, %%ecx; " code : "=a"(got) : : "rbx", "rcx", "rdx", "rsi", "rdi", "xmm0", "memory"); \
    EXPECT(got == (want), "`%s` gave %ld, want %ld", code, got, (long)(want)); \
} while (0)

static void address_forms(void)
{
    first[0] = 11, first[1] = 12, first[2] = 13, first[3] = (long)answer;
    YIELDS(12, "mov %%gs:8, %%rax");
    YIELDS(13, "movabs %%gs:16, %%rax");
    YIELDS(13, "mov %%gs:8(, %%rcx, 8), %%rax");
    YIELDS(12, "mov $-8, %%rdx; mov %%gs:8(%%rdx, %%rcx, 8), %%rax");
    YIELDS(12, "mov $-8, %%edx; mov %%gs:16(%%edx), %%rax");
    YIELDS(9, ".byte 0x65; lea 8(%%rcx), %%rax");
    YIELDS(12 << 8, "xor %%eax, %%eax; mov %%gs:8, %%ah");
    YIELDS(12, "movq %%gs:8, %%xmm0; movq %%xmm0, %%rax");
    YIELDS(14, "lock xadd %%rcx, %%gs:16; mov %%gs:16, %%rax");
    YIELDS(11, "sub $128, %%rsp; pushq %%gs:0; popq %%gs:32; add $128, %%rsp; mov %%gs:32, %%rax");
    YIELDS(42, "sub $128, %%rsp; call *%%gs:24; add $128, %%rsp");
    YIELDS(7, "lea 1f(%%rip), %%rax; mov %%rax, %%gs:40; jmp *%%gs:40; ud2; 1: mov $7, %%eax");
    YIELDS(12, "mov $8, %%esi; lodsq %%gs:(%%rsi)");
    YIELDS(12, "mov $8, %%esi; lea first + 48(%%rip), %%rdi; rep movsq %%gs:(%%rsi), (%%rdi); mov %%gs:48, %%rax");
    YIELDS(12, "mov $3, %%ebx; mov $5, %%eax; xlat %%gs:(%%rbx)");
}

static void expect_first(void)
{
    EXPECT(base() == first && load(0) == 11, "the base was lost");
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    expect_first();
}

static void *thread_main(void *unused)
{
    expect_first();
    syscall(SYS_arch_prctl, ARCH_SET_GS, second);
    EXPECT(load(0) == 22, "a thread cannot set its own base");
    return NULL;
}

int main(void)
{
    EXPECT(base() == NULL && load((long)second) == 22, "the base does not start as zero");
    syscall(SYS_arch_prctl, ARCH_SET_GS, first);
    for (int round = 0; round < HOT; round++)
        address_forms();

    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
    handle(SIGUSR1, on_signal, 0);
    raise(SIGUSR1);
    EXPECT(in_child(expect_first) == 0, "a child lost the base");

    if (getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE) {
        YIELDS((long)first, "rdgsbase %%rax");
        YIELDS(22, "lea second(%%rip), %%rdx; wrgsbase %%rdx; mov %%gs:0, %%rax");
        EXPECT(base() == second, "arch_prctl does not see what wrgsbase wrote");
    }
    return verdict();
}
