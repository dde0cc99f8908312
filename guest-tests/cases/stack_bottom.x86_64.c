/* A call needs only the eight bytes that it pushes, a return only those that
   it pops, and a jump or a system call no stack at all. A call that has no room
   faults before it changes anything. */
#include "case.h"
#include <setjmp.h>

/* Each runs with its argument as the stack pointer, and returns what that is afterwards. */
__asm__(".macro begin name; \\name: mov %rsp, %r8; mov %rdi, %rsp; lea leaf(%rip), %rdx; \\name\\()_body:\n.endm\n"
        ".macro end; mov %rsp, %rax; mov %r8, %rsp; ret; .endm\n"
        ".text\n"
        "begin direct_call; call leaf; end\n"
        "begin indirect_call; call *%rdx; end\n"
        "begin jumps; lea 1f(%rip), %rax; jmp *%rax; 1: lea 2f(%rip), %rdx; jmp *%rdx; 2: end\n"
        "begin system_call; mov $110, %eax; syscall; end\n"
        "begin bare_return; ret\n"
        "leaf: ret\n");
typedef char *function(char *stack);
function direct_call, indirect_call, jumps, system_call, bare_return;
LABEL direct_call_body[], indirect_call_body[], bare_return_body[];

static sigjmp_buf escape;
static char *volatile fault_pc, *volatile fault_stack, *volatile fault_address;

static void on_segv(int number, siginfo_t *info, void *context)
{
    fault_pc = saved_pc(context);
    fault_stack = (char *)SAVED(context, REG_RSP);
    fault_address = info->si_addr;
    siglongjmp(escape, 1);
}

static void expect_success(const char *name, function *code, char *stack)
{
    if (sigsetjmp(escape, 1))
        EXPECT(0, "%s faulted at %p with its stack at %p", name, fault_address, stack);
    else
        for (int round = 0; round < 500; round++)
            EXPECT(code(stack) == stack, "%s moved the stack pointer", name);
}

static void expect_fault(const char *name, function *code, char *stack, char *pc, char *address)
{
    if (!sigsetjmp(escape, 1)) {
        code(stack);
        EXPECT(0, "%s did not fault", name);
    }
    EXPECT(fault_pc == pc, "%s: the PC is %p, want %p", name, fault_pc, pc);
    EXPECT(fault_stack == stack, "%s: rsp is %p, want %p", name, fault_stack, stack);
    EXPECT(fault_address == address, "%s: si_addr is %p, want %p", name, fault_address, address);
}

int main(void)
{
    use_alternate_stack();
    handle(SIGSEGV, on_segv, SA_ONSTACK);
    char *bottom = map_pages(map_pages(NULL, 3, PROT_NONE) + PAGE, 1, RW), *top = bottom + PAGE;

    /* First with no room to spare while the code is cold, and then again once it has run with plenty. */
    const int rooms[] = {8, PAGE, 32, 24, 16, 8};
    for (int i = 0; i < COUNT(rooms); i++) {
        expect_success("a direct call", direct_call, bottom + rooms[i]);
        expect_success("an indirect call", indirect_call, bottom + rooms[i]);
        expect_fault("a direct call", direct_call, bottom, direct_call_body, bottom - 8);
        expect_fault("an indirect call", indirect_call, bottom, indirect_call_body, bottom - 8);
        expect_fault("a return", bare_return, top, bare_return_body, top);
    }
    char *const no_stacks[] = {bottom, NULL, (char *)0x1234567812345671};
    for (int i = 0; i < COUNT(no_stacks); i++) {
        expect_success("a jump", jumps, no_stacks[i]);
        expect_success("a system call", system_call, no_stacks[i]);
    }
    return verdict();
}
