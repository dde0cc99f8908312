/* brk keeps an unaligned break exactly, unmaps the pages it gives up, hands
   them back zeroed, and answers a bad request with the unchanged break. */
#include "case.h"
#include <sys/syscall.h>

static char *set_break(void *to)
{
    return (char *)syscall(SYS_brk, to);
}

int main(void)
{
    setvbuf(stdout, NULL, _IONBF, 0); /* keeps malloc away from the break */
    unsigned long page = getpagesize();
    char *start = set_break(NULL);
    char *base = (char *)(((unsigned long)start + page - 1) & -page), *top = base + 4 * page;

    EXPECT(set_break(base + 37) == base + 37, "an unaligned break is not returned as given");
    EXPECT(set_break(NULL) == base + 37, "an unaligned break is not remembered");
    EXPECT(set_break((void *)page) == base + 37, "a break below the heap was not refused");
    if (set_break(top) != top) {
        puts("the heap cannot grow by four pages");
        return 1;
    }
    memset(base, 0x5a, 4 * page);
    EXPECT(set_break(base + page) == base + page, "the heap does not shrink");
    EXPECT(msync(base + 2 * page, page, MS_ASYNC) && errno == ENOMEM,
           "msync still finds a released page");
    EXPECT(set_break(top) == top, "the heap does not grow back");
    EXPECT(base[page - 1] == 0x5a, "a kept page lost its contents");
    EXPECT(!memchr(base + page, 0x5a, 3 * page), "regrown pages hold old data");
    EXPECT(set_break(base + (64 << 20)) == base + (64 << 20), "the heap cannot grow to 64 MiB");
    set_break(start);
    return verdict();
}
