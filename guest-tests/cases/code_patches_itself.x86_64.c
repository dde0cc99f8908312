/* x86 needs no barrier after a store into code: it shows in the very next
   instruction, in a caller that is waiting to be returned to, and at the far
   end of a direct call. */
#include "case.h"

/* Each returns its argument, by way of an immediate that it patches. They are copied to pages of their own. */
__asm__(".text\n"
        "next_instruction: mov %edi, 1f + 1(%rip); 1: mov $0, %eax; ret\n"
        ".balign 64\n"
        "by_string_store: mov %edi, %eax; lea 1f + 1(%rip), %rdi; stosl; 1: mov $0, %eax; ret\n"
        ".balign 64\n"
        "by_exchange: xchg %edi, 1f + 1(%rip); nop; 1: mov $0, %eax; ret\n"
        ".balign 64\n"
        "caller: call 2f; 1: mov $0, %eax; ret; 2: mov %edi, 1b + 1(%rip); ret\n"
        ".balign 64\n"
        "callee: mov %edi, 1f + 1(%rip); call 1f; ret; 1: mov $0, %eax; ret\n"
        ".balign 64\n"
        "loop_head: mov $2, %ecx; 1: mov $0, %eax; mov %edi, 1b + 1(%rip); dec %ecx; jnz 1b; ret\n"
        ".balign 64\n"
        /* Turns a ud2 into `mov %edi, %eax`, and back afterwards. */
        "opcode: movw $0xf889, 1f(%rip); 1: ud2; movw $0x0b0f, 1b(%rip); ret\n"
        ".balign 64\n"
        /* The immediate is the last four bytes of the storing instruction itself. */
        "own_bytes: 1: movl $0, 1b + 6(%rip); mov 1b + 6(%rip), %eax; add %edi, %eax; mov %edi, 1b + 6(%rip);"
        "  movl $0, 1b + 6(%rip); ret\n"
        ".balign 64\n"
        "by_push: mov %rsp, %rdx; lea 1f + 10(%rip), %rsp; push %rdi; 1: movabs $0, %rax; mov %rdx, %rsp; ret\n"
        ".balign 64\n");
LABEL next_instruction[], by_string_store[], by_exchange[], caller[], callee[], loop_head[], opcode[], own_bytes[],
    by_push[];

static void check(const char *name, const char *template)
{
    int (*function)(int) = memcpy(map_pages(NULL, 1, RWX), template, 64);
    for (int round = 0; round < 1500; round++) {
        /* The value stays the same for long stretches too, in which the code may come to look settled. */
        int value = round < 300 ? round + 1 : round / 400 + 1, got = function(value);
        EXPECT(got == value, "%s: round %d gave %d, want %d", name, round, got, value);
    }
}

#define CHECK(name) check(#name, name)

int main(void)
{
    CHECK(next_instruction);
    CHECK(by_string_store);
    CHECK(by_exchange);
    CHECK(caller);
    CHECK(callee);
    CHECK(loop_head);
    CHECK(opcode);
    CHECK(own_bytes);
    CHECK(by_push);
    return verdict();
}
