/* RIP-relative operands work in code anywhere in the address space, also in
   instructions with implicit registers, high byte registers or an immediate
   after the displacement, and a fault in one shows the program's own registers. */
#include "case.h"
#include "registers.h"

/* One page of code, whose data is the page after it. */
__asm__(".text\n"
        ".balign 4096\n"
        "template: .set data, template + 4096\n"
        "  push %rbx\n"
        "  movq $0x1234, data(%rip)\n"
        "  addw $0x100, data(%rip)\n"
        "  imul $3, data(%rip), %r8\n"              /* 0x399c */
        "  mov $0x0500, %eax; add %ah, data(%rip)\n" /* data = 0x1339 */
        "  mov data + 1(%rip), %ch; movzbl %ch, %ecx; add %rcx, %r8\n" /* 0x39af */
        "  mov $2, %eax; mulq data(%rip); add %rax, %r8; add %rdx, %r8\n" /* 0x6021 */
        "  mov $4, %cl; shlq %cl, data(%rip)\n"     /* data = 0x13390 */
        "  movq $0, data + 8(%rip)\n"
        "  mov $0x13390, %eax; xor %edx, %edx; mov $7, %ebx; mov $9, %ecx\n"
        "  lock cmpxchg16b data(%rip)\n"            /* data = 7, 9 */
        "  push data + 8(%rip); pop data + 16(%rip)\n"
        "  vpshufd $0x4e, data(%rip), %xmm0; vmovq %xmm0, %rax; add %rax, %r8\n" /* 0x602a */
        "  mov $1, %esi; shlx %rsi, data + 16(%rip), %rdi; add %rdi, %r8\n"      /* 0x603c */
        "  mov $3, %edx; mulx data(%rip), %rsi, %rdi; add %rsi, %r8\n"           /* 0x6051 */
        "  fildl data(%rip); fistpl data + 8(%rip); add data + 8(%rip), %r8\n"   /* 0x6058 */
        "  lea 1f(%rip), %rax; mov %rax, data(%rip); call *data(%rip)\n"
        "  lea 2f(%rip), %rax; mov %rax, data(%rip); jmp *data(%rip)\n"
        "1: inc %r8; ret\n"                         /* 0x6059 */
        "2: lea template(%rip), %rdx; lea template(%rip), %ecx; sub %edx, %ecx; add %rcx, %r8\n"
        "  lea (%r8, %rdx), %rax; pop %rbx; ret\n"
        "the_store: mov %rax, data(%rip); ret\n"
        ".org template + 4096\n"
        "call_store: enter_test; call *copied_store(%rip); leave_test\n");
LABEL template[], the_store[];
void call_store(void);

char *copied_store;
static char *copy;
static volatile int faults;

static void on_segv(int number, siginfo_t *info, void *context)
{
    EXPECT(info->si_addr == copy + PAGE, "si_addr is %p, want %p", info->si_addr, copy + PAGE);
    EXPECT(saved_pc(context) == copied_store, "the saved PC is not the store");
    expect_registers(&SAVED(context, 0), SAVED(context, REG_EFL), 0, "at the fault");
    mprotect(copy + PAGE, PAGE, RW);
    faults++;
}

int main(void)
{
    handle(SIGSEGV, on_segv, 0);
    const uint64_t places[] = {0x10000000, 0x7ffff000, 0xfffff000, 0x123456789000, 0x600000000000, 0};
    for (int i = 0; i < COUNT(places); i++) {
        /* These are only hints, in case one is taken. */
        copy = mmap((void *)places[i], 2 * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(memcpy(copy, template, PAGE), PAGE, RX);
        for (int round = 0; round < HOT; round++) {
            long got = ((char *(*)(void))copy)() - copy;
            EXPECT(got == 0x6059, "the copy at %p gave %#lx", copy, got);
        }
        fill_registers(i);
        copied_store = copy + (the_store - template);
        mprotect(copy + PAGE, PAGE, PROT_READ);
        call_store();
        expect_registers(after.general, after.flags, 0, "after the fault");
        EXPECT(faults == i + 1 && *(uint64_t *)(copy + PAGE) == before.general[REG_RAX], "the store was not retried");
    }
    return verdict();
}
