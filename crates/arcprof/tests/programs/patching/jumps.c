// Tail calls whose callers are themselves called through pointers, and jumps that are no calls.
#define APART __attribute__((noinline))

long in_library(long);
long (*volatile pointer)(long);

APART long through_a_pointer(long n) { return pointer(n + 1); }
APART long through_a_stub(long n) { return in_library(n + 2); }

APART long interprets(long steps) {
    static void *const labels[] = {&&next, &&done};
    volatile long top = 0;
next:
    top = top + 1;
    goto *labels[top == steps];
done:
    return top;
}

APART long late(long n) { __asm__ volatile(""); return n + 3; }

int main(void) {
    long (*volatile callers[])(long) = {through_a_pointer, through_a_stub};
    pointer = in_library;
    for (int i = 0; i < 100; i++) callers[0](i), callers[1](i), callers[1](i);
    interprets(5000000);
    return late(0) != 3;
}
