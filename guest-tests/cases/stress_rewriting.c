/* Three compilers replace their functions without end: in writable code, by changing its protection, and through a
   second mapping. Some functions get hot. The size is the time, in milliseconds. */
#include "stress.h"

enum { IN_PLACE, BY_PROTECTION, BY_ALIAS, WAYS };
enum { PAGES = 256, SLOT = 128, SLOTS = PAGES * PAGE / SLOT };

static volatile int finished;

static void *compile(void *argument)
{
    long way = (long)argument;
    unsigned noise = way;
    uint16_t *values = calloc(SLOTS, sizeof *values);
    char *code = map_pages(NULL, PAGES, way == IN_PLACE ? RWX : RX), *writable = code;
    if (way == BY_ALIAS) {
        int file = memfd_create("code", 0);
        EXPECT(!ftruncate(file, PAGES * PAGE), "ftruncate: %m");
        code = mmap(NULL, PAGES * PAGE, RX, MAP_SHARED, file, 0);
        writable = mmap(NULL, PAGES * PAGE, RW, MAP_SHARED, file, 0);
    }
    for (int round = 0; !bad && (round < 100 || !finished); round++) {
        int slot = next_random(&noise) % SLOTS, older = next_random(&noise) % SLOTS;
        char *page = code + slot * SLOT / PAGE * PAGE;
        if (way == BY_PROTECTION)
            mprotect(page, PAGE, RW);
        emit_return(writable + slot * SLOT, values[slot] = next_random(&noise) | 1);
        if (way == BY_PROTECTION)
            mprotect(page, PAGE, RX);
        publish(code + slot * SLOT);
        expect_calls(code + slot * SLOT, round % 64 ? 5 : 2 * HOT, values[slot], "a rewrite");
        if (values[older])
            expect_calls(code + older * SLOT, 5, values[older], "rewrites of its neighbours");
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[WAYS];
    for (int way = 0; way < WAYS; way++)
        threads[way] = start_thread(compile, way);
    usleep(chosen_size(argc, argv, 30) * 1000);
    finished = 1;
    for (int way = 0; way < WAYS; way++)
        pthread_join(threads[way], NULL);
    expect_peak_below(160);
    return verdict();
}
