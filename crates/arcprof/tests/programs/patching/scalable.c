// Keeps SVE's registers across a call, as a compiler may that knows the callee. It takes aarch64.
#include <assert.h>
#include <stdlib.h>

__attribute__((noipa)) long work(const long *n) { return *n; }

int main(void) {
    register long *argument __asm__("x0") = calloc(1, 1 << 20);
    long bytes, kept;
    __asm__ volatile(".arch_extension sve; mov z20.b, #5; ptrue p3.b; bl work;"
                     "cntb %0; cmpeq p4.b, p3/z, z20.b, #5; cntp %1, p3, p4.b"
                     : "=&r"(bytes), "=&r"(kept), "+r"(argument)
                     :
                     : "x30", "v20", "cc", "memory");
    assert(bytes > 16 && kept == bytes);
}
