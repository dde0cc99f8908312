/* A private mapping of a file shows later writes to the file, however and by whomever they are made, and even where its
   code is hot. */
#include "code.h"
#include "files.h"

enum { OFFSET = 64 };

static int version;

static void by_writing(void)
{
    char code[RETURN_SIZE];
    int file = open("code", O_WRONLY);
    emit_return(code, version);
    EXPECT(pwrite(file, code, sizeof code, OFFSET) == sizeof code && !close(file), "pwrite: %m");
}

static void by_storing(void)
{
    int file = open("code", O_RDWR);
    char *page = mmap(NULL, PAGE, RW, MAP_SHARED, file, 0);
    emit_return(page + OFFSET, version);
    EXPECT(!munmap(page, PAGE) && !close(file), "munmap: %m");
}

static void by_another_process(void)
{
    EXPECT(in_child(by_writing) == 0, "the child failed");
}

static void check(const char *name, const char *header, int first_protection, void (*change)(void))
{
    char content[PAGE] = {0};
    strcpy(content, header);
    emit_return(content + OFFSET, version = 1);
    unlink("code");
    create("code", 0600, content, sizeof content);
    int file = open("code", O_RDONLY);
    char *page = mmap(NULL, PAGE, first_protection, MAP_PRIVATE, file, 0);
    EXPECT(!close(file) && !mprotect(page, PAGE, RX), "mmap: %m");
    while (version < 4) {
        publish(page + OFFSET);
        expect_calls(page + OFFSET, HOT, version++, name);
        change();
    }
}

int main(void)
{
    check("a write", "", RX, by_writing);
    check("a store through a shared mapping", "", PROT_READ, by_storing);
    check("another process's write", "", RX, by_another_process);
    check("a write to a library", "\177ELF", RX, by_writing);
    check("a store into a library", "\177ELF", RW, by_storing);
    return verdict();
}
