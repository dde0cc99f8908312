/* For cases that make files in their empty folder. Include case.h first. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

static inline void create(const char *name, mode_t mode, const void *content, size_t size)
{
    int file = open(name, O_WRONLY | O_CREAT | O_TRUNC, mode);
    EXPECT(write(file, content, size) == (ssize_t)size && !close(file), "writing %s: %m", name);
}

static inline void create_text(const char *name, mode_t mode, const char *text)
{
    create(name, mode, text, strlen(text));
}

static inline void copy_program(const char *name)
{
    static char image[1 << 22];
    int file = open("/proc/self/exe", O_RDONLY);
    create(name, 0755, image, read(file, image, sizeof image));
    close(file);
}

/* Where a link leads, until the next call. */
static inline const char *link_target(const char *path)
{
    static char target[PAGE];
    ssize_t length = readlink(path, target, sizeof target - 1);
    target[length < 0 ? 0 : length] = 0;
    return target;
}

static inline int ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* Takes every descriptor that is left under a hard limit, and gives the last. */
static inline int fill_descriptor_table(void)
{
    int last = -1;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32});
    for (int next; (next = dup(0)) >= 0;)
        last = next;
    return last;
}
