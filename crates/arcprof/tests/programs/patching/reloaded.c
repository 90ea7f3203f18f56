// A plugin whose functions are named by NAME.
#define JOIN(a, b) a##b
#define NAMED(a, b) JOIN(a, b)

__attribute__((constructor)) static void NAMED(start_, NAME)(void) { __asm__ volatile(""); }

static void NAMED(run_, NAME)(void (*callback)(void), int times) {
    for (int i = 0; i < times; i++) callback();
}

void (*entry)(void (*)(void), int) = NAMED(run_, NAME);
