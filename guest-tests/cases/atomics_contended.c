/* Atomic additions of every width lose no update between threads, on x86 even
   when misaligned; a compare-and-swap that mismatches reports failure. */
#include "case.h"
#include <pthread.h>

#define ROUNDS 100001
#define THREADS 3
#ifdef __aarch64__
#define OFFSET 4
#else
#define OFFSET 6 /* crosses an 8-byte boundary, stays within a cache line */
#endif

static pthread_barrier_t start;
static uint8_t count8;
static uint16_t count16;
static _Alignas(8) uint64_t count64 = 0xffff0000;
static _Alignas(64) uint32_t line[16];
static uint32_t *volatile count32;

static void *add(void *arg)
{
    pthread_barrier_wait(&start);
    for (int i = 0; i < ROUNDS; i++) {
        __atomic_fetch_add(&count8, 1, __ATOMIC_RELAXED);
        __atomic_fetch_add(&count16, 1, __ATOMIC_RELAXED);
        __atomic_fetch_add(count32, 1, __ATOMIC_RELAXED);
        uint64_t seen = 0;
        while (!__atomic_compare_exchange_n(&count64, &seen, seen + 1, 1, __ATOMIC_SEQ_CST,
                                            __ATOMIC_RELAXED))
            continue;
    }
    return arg;
}

int main(void)
{
    const uint32_t total = ROUNDS * THREADS;
    pthread_t threads[THREADS];
    count32 = (uint32_t *)((char *)line + OFFSET);
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, add, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    EXPECT(count8 == (uint8_t)total, "the 8-bit counter lost updates");
    EXPECT(count16 == (uint16_t)total, "the 16-bit counter lost updates");
    EXPECT(*count32 == total, "the 32-bit counter is %u, want %u", *count32, total);
    EXPECT(count64 == 0xffff0000ull + total, "the 64-bit counter lost updates");
    EXPECT(!__sync_bool_compare_and_swap(count32, *count32 + 1, *count32),
           "a mismatching compare-and-swap reported success");
    return verdict();
}
