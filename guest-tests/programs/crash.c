/* Dies of a store to address 0x1234. */
__attribute__((noipa)) void store_through(int *pointer)
{
    *pointer = 1;
}

int main(void)
{
    store_through((int *)0x1234);
}
