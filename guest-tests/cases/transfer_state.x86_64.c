/* Jumps, calls, returns, system calls and cpuid leave the flags and the other
   registers alone, and all but calls leave the red zone alone too. */
#include "case.h"
#include "registers.h"
#include <sys/syscall.h>

uint64_t red_zone[16];
void *destination;

/* Each test is `name`, which may go by way of the label `name_target`. */
__asm__(".macro begin name\n"
        "  .text\n"
        "\\name: enter_test\n"
        "  .set slot, 0; .rept 16; mov %r8, slot - 128(%rsp); .set slot, slot + 8; .endr\n"
        ".endm\n"
        ".macro end\n"
        "  .set slot, 0\n"
        "  .rept 16; movq slot - 128(%rsp), %xmm0; movq %xmm0, red_zone + slot(%rip); .set slot, slot + 8; .endr\n"
        "  leave_test\n"
        ".endm\n"
        "begin jump_rax; jmp *%rax; ud2; jump_rax_target: end\n"
        "begin jump_rcx; jmp *%rcx; ud2; jump_rcx_target: end\n"
        "begin jump_r11; notrack jmp *%r11; ud2; jump_r11_target: endbr64; end\n"
        "begin jump_memory; jmp *destination(%rip); ud2; jump_memory_target: end\n"
        "begin jump_red_zone; mov %rdx, -8(%rsp); jmp *-8(%rsp); ud2; jump_red_zone_target: mov %r8, -8(%rsp); end\n"
        "begin count_jumps; jrcxz 1f; loop 2f; 1: ud2; 2: lea 1(%rcx), %rcx; end\n"
        "begin system_call; mov $110, %eax; syscall; end\n"
        "begin identify; mov $0, %eax; cpuid; end\n"
        "begin call_direct; call leaf; end\n"
        "begin call_rax; call *%rax; end\n"
        "begin call_rcx; call *%rcx; end\n"
        "begin call_memory; call *destination(%rip); end\n"
        "begin call_stack; push %rdx; call *(%rsp); pop %rdx; end\n"
        "begin call_below_stack; mov %rdx, -8(%rsp); call *-8(%rsp); end\n"
        "begin tail_call; call 1f; end; 1: jmp *%rax\n"
        "begin return_popping; push %rax; call 1f; end; 1: ret $8\n"
        "leaf: ret\n");
_Static_assert(SYS_getppid == 110, "the number in the assembly");

LABEL jump_rax[], jump_rax_target[], jump_rcx[], jump_rcx_target[], jump_r11[], jump_r11_target[], jump_memory[],
    jump_memory_target[], jump_red_zone[], jump_red_zone_target[], count_jumps[], system_call[], identify[],
    call_direct[], call_rax[], call_rcx[], call_memory[], call_stack[], call_below_stack[], tail_call[],
    return_popping[], leaf[];

enum { RAX = 1 << REG_RAX, RBX = 1 << REG_RBX, RCX = 1 << REG_RCX, RDX = 1 << REG_RDX, R11 = 1 << REG_R11 };

#define JUMP(name, holder) {#name, name, name##_target, holder, 0, 1}
#define STRAIGHT(name, outputs) {#name, name, NULL, 0, outputs, 1}
#define CALL(name, holder) {#name, name, leaf, holder, 0, 0}

static const struct test {
    const char *name;
    char *code, *target;
    int holder, outputs, keeps_red_zone;
} tests[] = {
    JUMP(jump_rax, RAX), JUMP(jump_rcx, RCX), JUMP(jump_r11, R11), JUMP(jump_memory, 0), JUMP(jump_red_zone, RDX),
    STRAIGHT(count_jumps, 0), STRAIGHT(system_call, RAX | RCX | R11), STRAIGHT(identify, RAX | RBX | RCX | RDX),
    CALL(call_direct, 0), CALL(call_rax, RAX), CALL(call_rcx, RCX), CALL(call_memory, 0), CALL(call_stack, RDX),
    CALL(call_below_stack, RDX), CALL(tail_call, RAX), CALL(return_popping, 0),
};

int main(void)
{
    for (const struct test *test = tests; test < tests + COUNT(tests); test++)
        /* A hypervisor makes cpuid slow. */
        for (int round = 0; round < (test->code == identify ? 100 : HOT); round++) {
            fill_registers(round);
            destination = test->target;
            if (test->holder)
                before.general[__builtin_ctz(test->holder)] = (uint64_t)test->target;
            ((void (*)(void))test->code)();
            expect_registers(after.general, after.flags, test->outputs, test->name);
            for (int i = 0; i < 16 && test->keeps_red_zone; i++)
                EXPECT(red_zone[i] == before.general[REG_R8], "%s: %d(%%rsp) changed", test->name, i * 8 - 128);
            if (test->code == system_call)
                EXPECT((after.general[REG_R11] & USER_FLAGS) == before.flags &&
                       !memcmp((char *)after.general[REG_RCX] - 2, "\x0f\x05", 2) &&
                       after.general[REG_RCX] - (uint64_t)system_call < 1000,
                       "syscall did not leave the flags in r11 and the next address in rcx");
        }
    return verdict();
}
