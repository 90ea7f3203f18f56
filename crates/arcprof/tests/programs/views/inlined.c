/* `always` exists only inside its callers; `sometimes` is also called, 1,000 times. */
static volatile unsigned long sink;

static inline __attribute__((always_inline)) void always(void) {
    for (int turn = 0; turn < 50000000; turn++) sink += turn;
}

static inline __attribute__((always_inline)) void sometimes(int turns) {
    for (int turn = 0; turn < turns; turn++) sink ^= turn;
}

static void (*volatile pointer)(int) = sometimes;

__attribute__((noinline)) void host(void) {
    always();
    sometimes(50000000);
}

int main(void) {
    host();
    for (int call = 0; call < 1000; call++) pointer(20000);
}
