/* The guest of the library's benchmark. It needs no C library. */
#define WORDS 4096
#define PAGE 4096

typedef unsigned long long u64;

static u64 words[WORDS];
static volatile char pages[4][PAGE] __attribute__((aligned(PAGE)));

u64 add(u64 first, u64 second)
{
    return first + second;
}

/* The host answers calls of this. */
__attribute__((noipa)) u64 host(u64 value)
{
    return value + 1;
}

u64 call_out(u64 rounds)
{
    u64 sum = 0;
    while (rounds--)
        sum = host(sum);
    return sum;
}

/* Two loads and a store in each round. */
__attribute__((noipa)) u64 churn(u64 rounds)
{
    u64 sum = 0;
    for (u64 round = 0; round < rounds; round++) {
        u64 other = words[round * 7 % WORDS];
        words[round % WORDS] += other + round;
        sum ^= other;
    }
    return sum;
}

u64 dirty(u64 value)
{
    for (int page = 0; page < 4; page++)
        pages[page][0] = value;
    return 0;
}
