/* Prints 5000 times ANSWER, which stands only in a function that is pages away from the hot loop that calls it. */
#include <stdio.h>

__attribute__((noipa, aligned(16384))) int answer(void) { return ANSWER; }

int main(void)
{
    int sum = 0;
    for (int i = 0; i < 5000; i++)
        sum += answer();
    printf("%d\n", sum);
}
