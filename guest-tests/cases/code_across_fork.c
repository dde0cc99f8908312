/* After a fork, a child's change to private code is its own, and its change to shared code is its parent's too. */
#include "code.h"

static char *private, *shared;

static void rewrite(void)
{
    write_function(private, 2);
    write_function(shared, 2);
    expect_calls(private, HOT, 2, "the child's store into private code");
    expect_calls(shared, HOT, 2, "the child's store into shared code");
}

int main(void)
{
    private = map_pages(NULL, 1, RWX);
    shared = mmap(NULL, PAGE, RWX, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    write_function(private, 1);
    write_function(shared, 1);
    expect_calls(private, HOT, 1, "the first store");
    expect_calls(shared, HOT, 1, "the first store");
    EXPECT(in_child(rewrite) == 0, "the child failed");
    publish(shared);
    expect_calls(private, 1, 1, "another process's store into its own copy");
    expect_calls(shared, 1, 2, "another process's store into shared code");
    return verdict();
}
