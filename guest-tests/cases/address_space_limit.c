/* A program that limits its own address space can still use most of it, and
   no more than all of it. */
#include "case.h"

#include <sys/resource.h>

int main(void)
{
    const int limit = 200 << 20;
    EXPECT(!setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}), "setrlimit: %m");
    munmap(map_pages(NULL, limit / 2 / PAGE, RW), limit / 2);
    EXPECT(mmap(NULL, limit, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED, "the limit has no effect");
    return verdict();
}
