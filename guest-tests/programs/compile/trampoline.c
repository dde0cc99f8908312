/* A pointer to a nested function is to code that the program writes on its stack. */
__attribute__((noipa)) static int call(int (*function)(void)) { return function(); }

int main(int count, char **arguments) {
    int inner(void) { return count; }
    return call(inner);
}
