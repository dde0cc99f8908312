// Runs batches of AArch64 cases from standard input, and writes how each one ended to standard output.
//
// A case is entered by returning from a signal handler and ends with the next signal, which is the only way to set
// and read every register. A batch is a count, the data, and that many `struct test`. For each of those the output
// is a `struct ending`, followed by the data if that has changed. The compiler's command line gives the addresses.

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { PAGE = 4096, BRK = 0xd4200000 };

struct registers {
    __uint128_t v[32];
    uint64_t x[31], sp, tpidr, nzcv, fpcr, fpsr;
};

struct test {
    struct registers registers;
    uint32_t code[WORDS];
};

struct ending {
    struct registers registers;
    uint64_t pc, signal, address, changed;
};

static unsigned char *const data = (void *)DATA;
static uint32_t *const code = (void *)CODE;
static unsigned char fresh_data[DATA_SIZE];
static struct test *batch;
static uint64_t count, started;
static void *own_thread_pointer;

static void receive(void *buffer, size_t bytes) {
    if (fread(buffer, 1, bytes, stdin) != bytes) _Exit(0);
}

static void report(mcontext_t *context, struct fpsimd_context *simd, uint64_t tpidr, siginfo_t *info) {
    struct ending ending = {
        {.sp = context->sp, tpidr, context->pstate & 0xf0000000, simd->fpcr, simd->fpsr},
        context->pc, info->si_signo, (uintptr_t)info->si_addr, memcmp(data, fresh_data, DATA_SIZE) != 0,
    };
    memcpy(ending.registers.x, context->regs, sizeof context->regs);
    memcpy(ending.registers.v, simd->vregs, sizeof simd->vregs);
    fwrite(&ending, sizeof ending, 1, stdout);
    if (ending.changed) {
        fwrite(data, DATA_SIZE, 1, stdout);
        memcpy(data, fresh_data, DATA_SIZE);
    }
}

static void next_case(int signal, siginfo_t *info, void *user_context) {
    uint64_t tpidr;
    __asm__ volatile("mrs %0, tpidr_el0; msr tpidr_el0, %1" : "=&r"(tpidr) : "r"(own_thread_pointer) : "memory");
    mcontext_t *context = &((ucontext_t *)user_context)->uc_mcontext;
    struct fpsimd_context *simd = (void *)context->__reserved;
    if (started) report(context, simd, tpidr, info);
    if (started == count) {
        fflush(stdout);
        receive(&count, sizeof count);
        receive(fresh_data, DATA_SIZE);
        memcpy(data, fresh_data, DATA_SIZE);
        batch = realloc(batch, count * sizeof *batch);
        receive(batch, count * sizeof *batch);
        started = 0;
    }
    struct test *test = &batch[started++];
    mprotect(code, PAGE, PROT_READ | PROT_WRITE);
    memcpy((void *)START, test->code, sizeof test->code);
    mprotect(code, PAGE, PROT_READ | PROT_EXEC);
    __builtin___clear_cache((void *)START, (void *)START + sizeof test->code);
    memcpy(context->regs, test->registers.x, sizeof context->regs);
    memcpy(simd->vregs, test->registers.v, sizeof simd->vregs);
    context->pc = START;
    context->sp = test->registers.sp;
    context->pstate = test->registers.nzcv;
    simd->fpcr = test->registers.fpcr;
    simd->fpsr = test->registers.fpsr;
    __asm__ volatile("clrex; msr tpidr_el0, %0" : : "r"(test->registers.tpidr) : "memory");
}

int main(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(data, DATA_SIZE + PAGE, PROT_READ, flags, -1, 0) != data) return 1;
    mprotect(data, DATA_SIZE, PROT_READ | PROT_WRITE);
    if (mmap(code, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0) != code) return 1;
    for (int word = 0; word < PAGE / 4; word++) code[word] = BRK;
    setvbuf(stdout, malloc(1 << 16), _IOFBF, 1 << 16);
    own_thread_pointer = __builtin_thread_pointer();
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20}, NULL);
    for (const int *signal = (int[]){SIGILL, SIGTRAP, SIGBUS, SIGSEGV, 0}; *signal; signal++)
        sigaction(*signal, &(struct sigaction){.sa_sigaction = next_case, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    raise(SIGILL);
}
