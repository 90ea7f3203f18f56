// Exceptions through destructors, a rethrow, and a C library's frames.
#include <cstdio>
#include <cstdlib>

static int destroyed;

struct Guard {
    __attribute__((noinline)) ~Guard() { destroyed++; }
};

__attribute__((noinline)) int thrower(int n) {
    Guard guard;
    if (n % 2) throw n;
    return n;
}

__attribute__((noinline)) int rethrower(int n) {
    Guard guard;
    try {
        return thrower(n);
    } catch (...) {
        throw;
    }
}

int main() {
    int caught = 0, numbers[] = {2, 1};
    for (int i = 0; i < 6; i++) {
        try {
            rethrower(i);
        } catch (int n) {
            caught += n;
        }
    }
    try {
        qsort(numbers, 2, sizeof *numbers, [](const void *, const void *) { return thrower(1); });
    } catch (int n) {
        caught += n;
    }
    printf("%d %d\n", caught, destroyed);
}
