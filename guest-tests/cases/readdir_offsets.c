/* Directory offsets fit the caller's word size, so readdir without large-file
   support lists every entry and seekdir returns to a telldir position. */
#include "case.h"
#include <dirent.h>
#include <fcntl.h>

enum { FILES = 200 };

int main(void)
{
    char path[] = P_tmpdir "/readdir-XXXXXX", name[16], marked[256] = "";
    if (!mkdtemp(path) || chdir(path)) {
        printf("setup: %m\n");
        return 1;
    }
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "f%d", i);
        close(open(name, O_WRONLY | O_CREAT, 0600));
    }
    DIR *dir = opendir(".");
    struct dirent *entry;
    long mark = 0;
    int count = 0;
    for (;; count++) {
        if (count == FILES / 2)
            mark = telldir(dir);
        errno = 0;
        if (!(entry = readdir(dir)))
            break;
        if (count == FILES / 2)
            strcpy(marked, entry->d_name);
    }
    EXPECT(errno == 0, "readdir: %m");
    EXPECT(count == FILES + 2, "listed %d entries, want %d", count, FILES + 2);
    if (!bad) {
        seekdir(dir, mark);
        entry = readdir(dir);
        EXPECT(entry && !strcmp(entry->d_name, marked), "seekdir went to another entry");
    }
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "f%d", i);
        unlink(name);
    }
    rmdir(path);
    return verdict();
}
