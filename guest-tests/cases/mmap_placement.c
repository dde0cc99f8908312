/* mmap honours a free hint and avoids a taken one; MAP_FIXED_NOREPLACE fills a
   hole exactly and fails with EEXIST on any overlap, leaving the old data. */
#include "case.h"

static char *map(void *at, size_t size, int flags)
{
    return mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

int main(void)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    size_t page = getpagesize();
    char *area = map(NULL, 12 * page, 0), *hole = area + 4 * page, *got;
    area[0] = hole[-1] = 7;
    munmap(hole, 4 * page);

    got = map(area, page, MAP_FIXED_NOREPLACE);
    EXPECT(got == MAP_FAILED && errno == EEXIST, "a full overlap did not give EEXIST");
    got = map(hole - page, 2 * page, MAP_FIXED_NOREPLACE);
    EXPECT(got == MAP_FAILED && errno == EEXIST, "a partial overlap did not give EEXIST");
    got = map(hole + 1, page, MAP_FIXED_NOREPLACE);
    EXPECT(got == MAP_FAILED && errno == EINVAL, "an unaligned address did not give EINVAL");
    EXPECT(map(hole, page, MAP_FIXED_NOREPLACE) == hole, "a free page was not granted");
    EXPECT(map(hole + 2 * page, page, 0) == hole + 2 * page, "a free hint was ignored");
    got = map(area, page, 0);
    EXPECT(got != MAP_FAILED && got != area, "a taken hint did not move elsewhere");
    EXPECT(area[0] == 7 && hole[-1] == 7, "an existing mapping was replaced");
#ifdef __x86_64__
    EXPECT((unsigned long)map(NULL, page, MAP_32BIT) < 1ul << 31, "MAP_32BIT is not below 2 GiB");
#endif
    return verdict();
}
