/* Prints the first line of each file that it is given. */
#include <stdio.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        char line[256];
        FILE *file = fopen(argv[i], "r");
        if (!file || !fgets(line, sizeof line, file)) {
            perror(argv[i]);
            return 1;
        }
        fputs(line, stdout);
    }
}
