// Overloads, templates, members, and an exception that crosses a probed return.
#include <stdexcept>
#define APART __attribute__((noinline))

volatile long sink;
namespace shapes {
struct Base { int id = 3; };
struct Box : Base {
    long side = 4;
    APART long area(int scale) const { return sink = side * side * scale; }
};
template <class T> APART T twice(T value) { sink = 1; return value + value; }
}
APART int parse(int number) { return sink = number; }
APART int parse(const char *text) { return sink = *text; }
APART int risky(int n) {
    if (n == 1) throw std::runtime_error("one");
    return sink = n;
}

int main() {
    shapes::Box box;
    volatile int two = 2;
    const char *volatile text = "seven";
    parse(two), parse(text), box.area(two), shapes::twice<int>(two), shapes::twice(two * 0.75);
    int caught = 0;
    for (int n = 0; n <= two; n++) try { risky(n); } catch (const std::exception &) { caught++; }
    return caught != 1;
}
