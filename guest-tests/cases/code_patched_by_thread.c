/* A thread that spins in a one-instruction loop leaves it when another thread patches the branch away. */
#include "code.h"
#include <pthread.h>
#include <semaphore.h>

#ifdef __aarch64__
#define SPIN 0x14000000 /* b . */
#define NOTHING 0xd503201f /* nop */
#else
#define SPIN 0x9090feeb /* jmp .; nop; nop */
#define NOTHING 0x90909090
#endif

static sem_t started;

static void *run(void *code)
{
    sem_post(&started);
    return (void *)(long)((int (*)(void))code)();
}

int main(void)
{
    char *code = map_pages(NULL, 1, RWX);
    sem_init(&started, 0, 0);
    for (long round = 0; round < 30; round++) {
        *(volatile uint32_t *)code = SPIN;
        publish(code);
        write_function(code + 4, round);

        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, run, code);
        sem_wait(&started);
        usleep(round % 10 * 500);
        EXPECT(pthread_tryjoin_np(thread, &result) == EBUSY, "round %ld did not spin", round);
        *(volatile uint32_t *)code = NOTHING;
        publish(code);
        pthread_join(thread, &result);
        EXPECT((long)result == round, "round %ld gave %ld", round, (long)result);
    }
    return verdict();
}
