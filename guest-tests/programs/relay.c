/* Prints its platform, and executes its arguments. */
#include <stdio.h>
#include <sys/auxv.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    dprintf(1, "%s\n", (char *)getauxval(AT_PLATFORM));
    return argc > 1 && execv(argv[1], argv + 1);
}
