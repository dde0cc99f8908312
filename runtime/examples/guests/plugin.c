/* A plug-in that the host calls, and that calls the host. */
#include <ctype.h>
#include <stdio.h>

/* The host takes this function's place. */
__attribute__((noipa)) void report(const char *message)
{
}

double mean_word_length(const char *text)
{
    int words = 0, letters = 0;
    for (; *text; text++) {
        letters += isalpha(*text) != 0;
        words += isalpha(*text) && !isalpha(text[1]);
    }
    char message[64];
    snprintf(message, sizeof message, "%d words", words);
    report(message);
    return (double)letters / words;
}

void never_return(void)
{
    for (;;) {
    }
}

int main(void)
{
}
