/* Usage: surroundings descriptors|environment|signals|mappings|arguments [ARGUMENT...]
   Prints one side of what the process can see of itself. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int count_entries(const char *path)
{
    int count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void descriptors(void)
{
    for (int descriptor = 0; descriptor < 1 << 16 && descriptor < getdtablesize(); descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0)
            printf("%d\n", descriptor);
    printf("%d listed\n", count_entries("/proc/self/fd"));
}

static void signals(void)
{
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (!sigaction(number, NULL, &action))
            printf("%d: handler %p, flags %x, blocked %d\n", number, action.sa_handler, action.sa_flags,
                   sigismember(&mask, number));
    }
    printf("%d tasks\n", count_entries("/proc/self/task"));
}

/* The last part of each name, and any code that has none. */
static void mappings(void)
{
    char line[4400], access[8], name[4400];
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (sscanf(line, "%*s %s %*s %*s %*s %s", access, name) == 2)
            puts(basename(name));
        else if (access[2] == 'x')
            puts("anonymous code");
}

int main(int argc, char **argv)
{
    if (!strcmp(argv[1], "descriptors"))
        descriptors();
    else if (!strcmp(argv[1], "signals"))
        signals();
    else if (!strcmp(argv[1], "mappings"))
        mappings();
    else
        for (char **string = strcmp(argv[1], "environment") ? argv : environ; *string; string++)
            printf("[%s]\n", *string);
}
