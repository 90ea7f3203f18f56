/* Exits with 0 if every kind of argument survives mcount: on the slow path, then on the fast one. */
#include "spin.h"
#include <errno.h>
#include <stdarg.h>

KEEP long integers(long a, long b, long c, long d, long e, long f, long g) {
    return a + 10 * (b + 10 * (c + 10 * (d + 10 * (e + 10 * (f + 10 * g)))));
}

KEEP double floats(double a, double b, double c, double d, double e, double f, double g, double h) {
    return a + 10 * (b + 10 * (c + 10 * (d + 10 * (e + 10 * (f + 10 * (g + 10 * h))))));
}

KEEP double variadic(int count, ...) {
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count--) sum = 10 * sum + va_arg(list, double);
    va_end(list);
    return sum;
}

#define VECTOR_CHECK(name, lanes, feature)                                                         \
    typedef double name##_t __attribute__((vector_size(lanes * 8)));                               \
    KEEP __attribute__((target(feature))) name##_t name(name##_t a, name##_t b) { return a - b; }  \
    __attribute__((target(feature))) static int name##_survives(void) {                            \
        name##_t a, b;                                                                             \
        for (int i = 0; i < lanes; i++) a[i] = 3 * i + 1, b[i] = i;                                \
        a = name(a, b);                                                                            \
        for (int i = 0; i < lanes; i++)                                                            \
            if (a[i] != 2 * i + 1) return 0;                                                       \
        return 1;                                                                                  \
    }
VECTOR_CHECK(ymm, 4, "avx")
VECTOR_CHECK(zmm, 8, "avx512f")

KEEP long with_static_chain(long captured) {
#ifdef __clang__
    return captured + 1;
#else
    KEEP long nested(long more) { return captured + more; }
    return nested(1);
#endif
}

/* Keeps the compiler from making a call only once. */
static volatile int one = 1;

int main(void) {
    for (int round = 0; round < 3; round++) {
        errno = 77;
        if (integers(one, 2, 3, 4, 5, 6, 7) != 7654321) return 1;
        if (floats(one, 2, 3, 4, 5, 6, 7, 8) != 87654321) return 2;
        if (variadic(3, 1.0, 2.0, 3.0) != 123) return 3;
        if (__builtin_cpu_supports("avx") && !ymm_survives()) return 4;
        if (__builtin_cpu_supports("avx512f") && !zmm_survives()) return 5;
        if (with_static_chain(41) != 42) return 6;
        if (errno != 77) return 7;
    }
    return 0;
}
