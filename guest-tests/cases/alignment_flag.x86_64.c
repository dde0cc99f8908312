/* Code that makes only aligned accesses can run with the alignment check flag
   set, as HotSpot's probe for a 486 does, also in a page that is often written. */
#include "case.h"

#define ALIGNMENT_CHECK 0x40000

/* Returns the flags as they were on the way. Its instructions lie at odd addresses. */
__asm__(".text\n"
        "probe: pushf; pushf; orq $0x40000, (%rsp); popf\n"
        "  nop; call 1f; lea 1f(%rip), %rdx; call *%rdx\n"
        "  lea 2f(%rip), %rax; jmp *%rax\n"
        "1: ret\n"
        "2: mov $110, %eax; syscall\n"
        "  pushf; pop %rax; popf; ret\n"
        "probe_end:\n");
LABEL probe[], probe_end[];

int main(void)
{
    char *page = map_pages(NULL, 1, RWX);
    long (*const copies[])(void) = {(void *)probe, memcpy(page + 1, probe, probe_end - probe)};
    for (int round = 0; round < 2000; round++) {
        page[PAGE - 1] = round;
        EXPECT(copies[round % 2]() & ALIGNMENT_CHECK, "round %d lost the flag", round);
    }
    return verdict();
}
