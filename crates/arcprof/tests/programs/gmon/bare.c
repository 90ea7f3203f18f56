/* Links without any C library, so that it can be built for other systems. */
volatile int sink;

static __attribute__((noinline)) void hidden(void) { sink += 2; }

int main(void) {
    hidden();
    return sink;
}
