/* A value of each kind, known by construction. */
#include <stdbool.h>
#include <string.h>
#define APART __attribute__((noipa))

enum colour { RED, GREEN = 5, BLUE = -2 };
struct flags { unsigned low : 3; int negative : 5; unsigned long wide : 40; };
struct inner { short c[4]; char label[8]; };
struct node { int id; struct inner b; struct node *next; struct flags bits; union { int whole; char first; }; };
struct mixed { double x; int n; };
struct triple { long a, b, c; };

int counter = 41;
static const char *greeting = "hello";
__thread int own = 77;
volatile long sink;

APART void keep(const void *p) { sink += p != 0; }
APART void scalars(signed char a, unsigned short b, long c, unsigned long d, bool e, enum colour f, float g) {
    sink = a + b + c + d + e + f + g;
}
APART void packed(struct flags f, long double big, __int128 huge) { sink = f.low + f.negative + f.wide + big + huge; }
APART void walk(struct node *a) { keep(a); }
APART void text(const char *s, const char *after) { keep(s), keep(after); }
APART void spilled(struct mixed m, int after) { keep(&m), keep(&after); }
APART double half(int n) { return n / 2.0; }
APART struct mixed small(int n) { return (struct mixed){ 1.5, n }; }
APART struct triple large(int n) { return (struct triple){ n, n + 1, n + 2 }; }
APART const char *word(void) { return greeting; }
APART int countdown(int n) {
    do sink += n;
    while (--n);
    return 0;
}

static inline __attribute__((always_inline)) void computed(long scaled, int lost) { keep(0); }
APART void late(long n, int m) {
    keep(0);
    computed(n * 3 + 1, m);
    sink = 1;
}

static __attribute__((noinline)) void cloned(int used, int removed) { sink = used; }

APART int lines(int n) {
    int doubled = n * 2;
    keep(&doubled);
    int later = doubled + 1;
    keep(&later); /* marked */
    return later;
}

int main(int argc, char **argv) {
    static char longest[6000];
    struct node second = { 2 }, first = { 1, { { 10, 20, 30, 40 }, "tag" }, &second, { 5, -3, 1ul << 39 }, { 65 } };
    memset(longest, 'x', sizeof longest - 1);
    scalars(-1, 65535, -5000000000, -1ul, true, BLUE, 0.25f);
    packed(first.bits, -2.5L, (__int128)1 << 70);
    walk(&first), walk(0);
    text("a\"b\n\033é", ""), text(0, (char *)16), text(longest, "end");
    spilled((struct mixed){ 0.5, 6 }, 7);
    sink = half(5) + small(8).n + large(3).c + *word() + countdown(3) + own + counter++;
    late(10, 99);
    cloned(argc, 123), cloned(argc + 1, 456);
    greeting = *argv;
    return lines(4) - 9;
}
