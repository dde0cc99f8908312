/* A store into writable code takes effect on the next call, whether the code
   is cold or hot, straddles two pages, or shares its page with busy data. */
#include "code.h"

int main(void)
{
    char *cold = map_pages(NULL, 1, RWX);
    for (int version = 0; version < 500; version++) {
        write_function(cold, version);
        expect_calls(cold, 1, version, "a store into cold code");
    }

    char *hot = map_pages(NULL, 1, RWX);
    for (int version = 0; version < 12; version++) {
        write_function(hot, version);
        expect_calls(hot, HOT, version, "a store into hot code");
    }

    char *straddling = map_pages(NULL, 2, RWX) + PAGE - 4;
    for (int version = 0; version < 50; version++) {
        write_function(straddling, version);
        expect_calls(straddling, 100, version, "a store into code on two pages");
    }

    char *mixed = map_pages(NULL, 1, RWX);
    volatile int *counter = (int *)(mixed + RETURN_SIZE);
    for (int i = 0; i < 5 * HOT; i++) {
        if (i % HOT == 0)
            write_function(mixed, i / HOT);
        ++*counter;
        expect_calls(mixed, 1, i / HOT, "a store beside code");
    }
    EXPECT(*counter == 5 * HOT, "the counter beside the code is %d, want %d", *counter, 5 * HOT);
    /* A page that has been quiet for a long time is still watched. */
    expect_calls(mixed, 100 * HOT, 4, "a long calm");
    write_function(mixed, 99);
    expect_calls(mixed, 1, 99, "a store after a long calm");

    char *growing = map_pages(NULL, 2, RWX);
    for (int i = 0; i < 2 * PAGE / RETURN_SIZE; i++) {
        write_function(growing + i * RETURN_SIZE, i);
        expect_calls(growing + i * RETURN_SIZE, 2, i, "appending a function");
        expect_calls(growing + i / 2 * RETURN_SIZE, 1, i / 2, "appending after it");
    }
    return verdict();
}
