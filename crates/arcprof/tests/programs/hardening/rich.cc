// Much for debug information to describe, and a little to sample.
#include "spin.h"

enum class Kind { plain, odd = -3 };
struct Base { int id = 1; virtual ~Base() {} };
struct Node : Base {
    Node *next = nullptr;
    unsigned low : 3, high : 9;
    union { double real; char text[8]; };
    short grid[2][3];
    Kind kind = Kind::odd;
};
struct Pair { float x; long n; };
thread_local long depth;

namespace inner {
template <class T> inline __attribute__((always_inline)) T spin(T n, const Node &) { SPIN(n); return n; }
}

static __attribute__((noinline)) long leaf(long n, int unused) { return inner::spin(n, Node()) + depth; }

extern "C" KEEP Pair work(Node *node, Pair pair, const char *name, long n) {
    for (int round = 0; round < 3; round++) {
        long part = leaf(n + round, *name);
        pair.n += inner::spin(part, *node) + node->grid[1][round];
    }
    return pair;
}

int main() {
    Node node{};
    return work(&node, {1.5, 2}, "name", 6000000).n == 0;
}
