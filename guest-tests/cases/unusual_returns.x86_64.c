/* A return goes to the address on the stack, whatever put it there, and a
   callee finds the true return address. */
#include "case.h"

__asm__(".text\n"
        "push_and_return: lea 1f(%rip), %rax; push %rax; ret; ud2\n"
        "  1: lea 1(%rdi), %rax; ret\n"
        "popping_return: push %rdi; push $2; call 1f; ret\n"
        "  1: mov 8(%rsp), %rax; add 16(%rsp), %rax; ret $16\n"
        "large_popping_return: sub $0x9000, %rsp; call 1f; ret\n"
        "  1: lea 3(%rdi), %rax; ret $0x9000\n"
        "inline_data: call 1f; .quad 4; ret\n"
        "  1: mov (%rsp), %rax; mov (%rax), %rax; add %rdi, %rax; addq $8, (%rsp); ret\n"
        "retpoline: lea 3f(%rip), %rax; call 2f\n"
        "  1: pause; jmp 1b\n"
        "  2: mov %rax, (%rsp); ret\n"
        "  3: lea 5(%rdi), %rax; ret\n"
        "read_pc: call 1f\n"
        "  1: pop %rax; lea 1b(%rip), %rdx; sub %rdx, %rax; lea 6(%rax, %rdi), %rax; ret\n"
        "skip_a_frame: call 1f; ret\n"
        "  1: call 2f; ud2\n"
        "  2: pop %rax; lea 7(%rdi), %rax; rep ret\n"
        "return_by_jump: call 1f; ret\n"
        "  1: pop %rdx; lea 8(%rdi), %rax; jmp *%rdx\n"
        "return_twice: mov %rdi, %rax; call 1f; add $3, %rax; ret\n"
        "  1: push (%rsp); push (%rsp); ret\n"
        "return_chain: mov %rdi, %rax; lea 1f(%rip), %rdx; .rept 10; push %rdx; .endr; ret\n"
        "  1: inc %rax; ret\n"
        /* The middle of the first instruction is `mov $11, %al; ret`. */
        "overlapping: 1: mov $0xc30bb0, %eax; xor %eax, %eax; call 1b + 1; add %rdi, %rax; ret\n"
        /* Functions and return addresses that agree in their low sixteen bits. */
        "colliding: mov %rdi, %rax; lea 1f(%rip), %rdx; call *%rdx; lea 2f(%rip), %rdx; jmp *%rdx\n"
        "  3: ret\n"
        "  .balign 64; 1: call 3b; add $5, %rax; ret\n"
        "  .skip 65536 - (. - 1b); 2: call 3b; add $7, %rax; ret\n");

/* Each adds its place in this list, counted from 1, to its argument. */
#define FUNCTIONS push_and_return, popping_return, large_popping_return, inline_data, retpoline, read_pc, \
    skip_a_frame, return_by_jump, return_twice, return_chain, overlapping, colliding
typedef long function(long);
function FUNCTIONS;

int main(void)
{
    function *const functions[] = {FUNCTIONS};
    for (long round = 0; round < HOT; round++)
        for (int i = 0; i < COUNT(functions); i++) {
            long added = functions[i](round) - round;
            EXPECT(added == i + 1, "in round %ld, function %d added %ld", round, i + 1, added);
        }
    return verdict();
}
