// As heap.c, for C++.
#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

#define OWN extern "C" __attribute__((noipa))
struct alignas(128) Wide {
    char bytes[256];
};
void *volatile kept;
volatile size_t none = 0, too_much = PTRDIFF_MAX;

// 8 + 100 + 256 + 30 + 0 in 5; 30 left.
OWN void by_new() {
    delete (long *)(kept = new long);
    delete[] (char *)(kept = new char[100]);
    delete (Wide *)(kept = new Wide);
    kept = new (std::nothrow) char[30];
    delete[] (char *)(kept = new char[none]);
}

// 4 * (1 + 2 + ... + 1,024) in 11.
OWN void by_vector() {
    std::vector<int> numbers;
    for (int i = 0; i < 1000; i++) numbers.push_back(i);
    kept = numbers.data();
}

// The first try throws, and the second is made by the very same call. 55 left.
OWN void after_failure() {
    for (volatile size_t size = too_much;; size = 55) {
        try {
            kept = operator new(size);
            return;
        } catch (std::bad_alloc &) {
        }
    }
}

int main(int argc, char **) {
    by_new();
    by_vector();
    if (argc > 1) after_failure();
}
