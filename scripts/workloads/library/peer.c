/* What runtime/benches/library.rs times, natively and under Unicorn. Usage: peer GUEST ADD HOST CALL_OUT CHURN */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unicorn/unicorn.h>

#include "guest.c"

#define BASE 0x400000
#define SIZE 0x100000
#define RETURN (BASE + SIZE - PAGE)
#define CHECK(call) ((call) == UC_ERR_OK ? (void)0 : (fputs(#call " failed\n", stderr), exit(1)))

/* Prints the best of five times for `body`, in nanoseconds for each of `count`. */
#define TIME(name, count, body)                    \
    do {                                           \
        double best = 1e99;                        \
        for (int trial = 0; trial < 5; trial++) {  \
            double start = now();                  \
            body;                                  \
            double taken = now() - start;          \
            best = taken < best ? taken : best;    \
        }                                          \
        printf("%s %f\n", name, best / (count));   \
    } while (0)

static char file[SIZE];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static uc_engine *create(void)
{
    uc_engine *engine;
    CHECK(uc_open(UC_ARCH_X86, UC_MODE_64, &engine));
    CHECK(uc_mem_map(engine, BASE, SIZE, UC_PROT_ALL));
    Elf64_Ehdr *header = (Elf64_Ehdr *)file;
    for (Elf64_Phdr *part = (Elf64_Phdr *)(file + header->e_phoff), *end = part + header->e_phnum; part < end; part++)
        if (part->p_type == PT_LOAD)
            CHECK(uc_mem_write(engine, part->p_vaddr, file + part->p_offset, part->p_filesz));
    CHECK(uc_mem_write(engine, RETURN - 8, &(u64){RETURN}, 8));
    return engine;
}

static u64 call(uc_engine *engine, u64 function, u64 argument, size_t limit)
{
    CHECK(uc_reg_write(engine, UC_X86_REG_RSP, &(u64){RETURN - 8}));
    CHECK(uc_reg_write(engine, UC_X86_REG_RDI, &argument));
    CHECK(uc_emu_start(engine, function, RETURN, 0, limit));
    CHECK(uc_reg_read(engine, UC_X86_REG_RAX, &argument));
    return argument;
}

static void count(uc_engine *engine, uint64_t address, uint32_t size, void *calls)
{
    ++*(u64 *)calls;
}

int main(int argc, char **argv)
{
    FILE *input = argc == 6 ? fopen(argv[1], "rb") : NULL;
    if (!input || !fread(file, 1, sizeof file, input))
        return 2;
    u64 at_add = atoll(argv[2]), at_host = atoll(argv[3]), at_call_out = atoll(argv[4]), at_churn = atoll(argv[5]);
    TIME("native-loop", 20000000, churn(20000000));
    TIME("create", 200, for (int round = 0; round < 200; round++) {
        uc_engine *fresh = create();
        call(fresh, at_add, 1, 0);
        uc_close(fresh);
    });
    uc_engine *engine = create(), *limited = create();
    TIME("call-in", 20000, for (int round = 0; round < 20000; round++) call(engine, at_add, round, 0));
    TIME("loop", 1000000, call(engine, at_churn, 1000000, 0));
    TIME("fuel-loop", 1000000, call(limited, at_churn, 1000000, 1L << 40));
    uc_hook hook;
    u64 calls = 0;
    CHECK(uc_hook_add(engine, &hook, UC_HOOK_CODE, count, &calls, at_host, at_host));
    TIME("call-out", 1000000, call(engine, at_call_out, 1000000, 0));
    return calls != 5000000;
}
