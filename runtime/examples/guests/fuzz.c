/* A parser with a planted bug: it trusts the index in one kind of record. */
static char *volatile table[4] = {(char[1]){0}};
static volatile int progress;

void parse(const unsigned char *input)
{
    static const char magic[] = "WEFT";
#pragma GCC unroll 4
    for (int index = 0; index < 4; index++) {
        if (input[index] != magic[index])
            return;
        progress++;
    }
    if (input[4] == '!')
        *table[input[5] % 4] = 1;
}

int main(void)
{
}
