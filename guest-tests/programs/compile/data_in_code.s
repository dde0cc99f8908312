# Data among the instructions, which no symbol declares: after a function, and inside one.
        .globl main
        .type main, @function
main:   push %rax
        lea inside(%rip), %rdi
        call puts
        lea after + 3(%rip), %rdi
        sub $3, %rdi
        call puts
        pop %rax
        xor %eax, %eax
        ret
inside: .asciz "inside"
        .size main, . - main
after:  .asciz "after"
