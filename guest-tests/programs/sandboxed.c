/* Uses the Linux of a sandbox. It runs in a granted folder; its argument names one that is not granted, or is `native`. */
#include "../cases/case.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>

static void files(void)
{
    char text[32] = "", folder[4096];
    struct stat status;
    EXPECT(!mkdir("inner", 0755), "mkdir: %m");
    EXPECT_ERROR(mkdir("inner", 0755), EEXIST);
    FILE *stream = fopen("inner/../inner/file", "w+");
    EXPECT(stream && fputs("0123456789", stream) >= 0 && !fseek(stream, -4, SEEK_END) && ftell(stream) == 6, "seek: %m");
    EXPECT(fgets(text, sizeof text, stream) && !strcmp(text, "6789") && !fclose(stream), "read %s", text);
    int file = open("inner/file", O_WRONLY | O_APPEND), copy = dup(file);
    EXPECT(writev(copy, (struct iovec[]){{"a", 1}, {"bc", 2}}, 2) == 3 && lseek(file, 0, SEEK_CUR) == 13, "append: %m");
    EXPECT_ERROR(read(file, text, 1), EBADF);
    EXPECT(!close(file), "close: %m");
    EXPECT_ERROR(close(file), EBADF);
    EXPECT(!ftruncate(copy, 12) && !fstat(copy, &status) && status.st_size == 12 && S_ISREG(status.st_mode), "size: %m");
    EXPECT(!rename("inner/file", "moved"), "rename: %m");
    EXPECT_ERROR(stat("inner/file", &status), ENOENT);
    /* An owner needs no permission to read for these. Root always has it, so only another user puts that to the test. */
    EXPECT(!chmod("moved", 0) && !utimensat(AT_FDCWD, "moved", (struct timespec[]){{1, 2}, {3, 4}}, 0), "times: %m");
    EXPECT(!chmod("moved", 0640), "chmod: %m");
    EXPECT(!stat("moved", &status) && (status.st_mode & 0777) == 0640 && status.st_mtime == 3, "the changes are lost");
    EXPECT(!symlink("moved", "link") && readlink("link", text, 32) == 5 && !lstat("link", &status), "link: %m");
    EXPECT(S_ISLNK(status.st_mode), "lstat followed the link");
    EXPECT_ERROR(open("link/", O_RDONLY), ENOTDIR);
    EXPECT(!chdir("inner") && getcwd(folder, sizeof folder) && !strcmp(strrchr(folder, '/'), "/inner"), "chdir: %m");
    file = open("../link", O_RDONLY);
    char *mapped = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE, file, 0);
    EXPECT(mapped != MAP_FAILED && !strcmp(mapped, "0123456789ab"), "mmap: %m");
    EXPECT_ERROR(read(file, mapped, 1), EFAULT);
    EXPECT(read(file, text, 1) == 1 && *text == '0', "a failed read moved");
    for (int index = 0; index < 3000; index++) {
        sprintf(text, "entry-%d", index);
        EXPECT(!close(creat(text, 0644)), "creat: %m");
    }
    DIR *listing = opendir(".");
    int removed = 0;
    for (struct dirent *entry; (entry = readdir(listing));)
        removed += entry->d_name[0] != '.' && !unlinkat(dirfd(listing), entry->d_name, 0);
    EXPECT(removed == 3000 && !chdir("..") && !rmdir("inner") && !unlink("link"), "removed %d: %m", removed);
}

static void memory(void)
{
    char *block = NULL;
    for (int size = 1 << 12; size <= 1 << 24; size += 1 << 12) {
        EXPECT(block = realloc(block, size), "realloc: %m");
        block[size - 1] = size >> 12;
    }
    for (int size = 1 << 12; size <= 1 << 24; size += 1 << 12)
        EXPECT(block[size - 1] == (char)(size >> 12), "lost the byte before %d", size);
    char *pages = mmap(NULL, 3 * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages[0] = pages[4096] = 1;
    EXPECT(!madvise(pages, 4096, MADV_DONTNEED) && !pages[0] && pages[4096], "madvise: %m");
    EXPECT(getrandom(pages, 64, 0) == 64 && memcmp(pages, pages + 32, 32), "getrandom: %m");
    EXPECT(!munmap(pages + 4096, 4096), "munmap: %m");
    EXPECT_ERROR(mprotect(pages, 8192, PROT_READ), ENOMEM);
}

static void clocks(void)
{
    struct timespec before, after;
    EXPECT(!clock_gettime(CLOCK_MONOTONIC, &before) && !usleep(20000) && !clock_gettime(CLOCK_MONOTONIC, &after), "%m");
    EXPECT((after.tv_sec - before.tv_sec) * 1e9 + after.tv_nsec - before.tv_nsec >= 2e7, "the sleep was short");
    EXPECT(time(NULL) > 1700000000, "the date is old");
}

/* `outward` is a link to the folder that is not granted, which is also `../outside`. */
static void refusals(const char *outside)
{
    const char *ways[] = {outside, "../outside", "outward", "outward/../outside", "/proc/self"};
    for (int index = 0; index < 5; index++) {
        char path[4200];
        struct stat status;
        sprintf(path, "%s/%s", ways[index], index < 4 ? "secret" : "mem");
        EXPECT(open(path, O_RDONLY) < 0 && stat(path, &status) < 0 && creat(path, 0644) < 0, "opened %s", path);
        EXPECT(unlink(path) < 0 && rename(path, "taken") < 0 && rename("moved", path) < 0, "moved %s", path);
        EXPECT(link(path, "taken") < 0 && truncate(path, 0) < 0 && chmod(path, 0) < 0 && !opendir(ways[index]), "reached %s", path);
    }
    EXPECT_ERROR(symlink("../outside", "lure"), EPERM);
    EXPECT_ERROR(symlink("/", "lure"), EPERM);
    EXPECT_ERROR(socket(AF_UNIX, SOCK_STREAM, 0), ENOSYS);
    EXPECT(fork() < 0 && kill(1, 0) < 0, "another process");
    EXPECT_ERROR(execl("moved", "moved", NULL), ENOSYS);
    EXPECT(!getenv("PATH"), "the host's variables");
    EXPECT(mmap(NULL, 1 << 30, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED, "passed the limit");
}

int main(int argc, char **argv)
{
    EXPECT(argc == 2 && !strcmp(getenv("GIVEN"), "a=b"), "the arguments are wrong");
    files();
    memory();
    clocks();
    if (strcmp(argv[1], "native"))
        refusals(argv[1]);
    return verdict();
}
