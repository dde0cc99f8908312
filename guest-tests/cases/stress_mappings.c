/* Many separate mappings hold code, and each is protected, moved and unmapped in turn. The size is their number. */
#include "stress.h"

int main(int argc, char **argv)
{
    long count = chosen_size(argc, argv, 300);
    /* Each has a page of its own, and the next to move to. */
    char *area = map_pages(NULL, 2 * count, PROT_NONE);
    for (long index = 0; index < count; index++)
        rewrite_and_call(map_pages(area + 2 * index * PAGE, 1, RWX), index, 2);
    for (long index = 0; index < count; index++) {
        char *page = area + 2 * index * PAGE;
        EXPECT(!mprotect(page, PAGE, RX), "mprotect: %m");
        expect_calls(page, 2, index & 0xffff, "mprotect");
        EXPECT(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page + PAGE) == page + PAGE, "mremap: %m");
        expect_calls(page + PAGE, 2, index & 0xffff, "mremap");
    }
    for (long index = 0; index < count; index++)
        EXPECT(!munmap(area + (2 * index + 1) * PAGE, PAGE), "munmap: %m");
    expect_peak_below(64 + count / 128);
    return verdict();
}
