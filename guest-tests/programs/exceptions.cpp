// Exceptions unwind through destructors, the C library, other threads and a signal's frame.
#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <stdexcept>
#include <vector>

static long destroyed;
struct Guard {
    ~Guard() { destroyed++; }
};

[[gnu::noipa]] static int descend(int depth)
{
    Guard guard;
    if (!depth)
        throw std::runtime_error("bottom");
    try {
        return descend(depth - 1) + 1;
    } catch (const std::logic_error &) {
        return -1;
    }
}

template <class Body> static void report(Body body)
{
    try {
        body();
    } catch (const std::exception &error) {
        std::cout << error.what() << ' ' << destroyed << std::endl;
    }
}

int main()
{
    for (int round = 0; round < 300; round++)
        try {
            descend(round % 20);
        } catch (const std::runtime_error &) {
        }
    report([] { descend(500); });
    report([] { std::vector<int>(3).at(7); });
    report([] { std::async(std::launch::async, descend, 5).get(); });
    report([] {
        int values[] = {2, 1};
        std::qsort(values, 2, sizeof *values, [](const void *, const void *) { return descend(1); });
    });
    std::signal(SIGSEGV, [](int) { throw std::runtime_error("fault"); });
    report([] {
        Guard guard;
        int *volatile nowhere = nullptr;
        *nowhere = 1;
    });
    throw 0;
}
