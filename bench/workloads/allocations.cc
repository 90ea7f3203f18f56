// usage: allocations [THREADS]. The threads share about 7.7 million allocations. `leak` leaves 6,000
// blocks of 1,000 bytes; nothing else here leaks.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

struct Node {
    std::string name;
    std::vector<std::unique_ptr<Node>> children;
};

__attribute__((noipa)) std::unique_ptr<Node> tree(int depth) {
    auto node = std::make_unique<Node>();
    node->name.assign(20 + depth * 7, 'x');
    for (int i = 0; depth && i < 3; i++) node->children.push_back(tree(depth - 1));
    return node;
}

__attribute__((noipa)) size_t index_words(int step) {
    std::map<std::string, std::vector<int>> index;
    for (int i = 0; i < 20000; i++) index["a rather long key number " + std::to_string(i * step % 5003)].push_back(i);
    return index.size();
}

char *volatile kept;

__attribute__((noipa)) void leak() {
    for (int i = 0; i < 100; i++) kept = new char[1000];
}

void rounds(int first, int step) {
    size_t total = 0;
    for (int round = first; round <= 60; round += step) {
        total += tree(9)->children.size() + index_words(round);
        leak();
    }
    printf("%zu\n", total);
}

int main(int argc, char **argv) {
    int count = argc > 1 ? atoi(argv[1]) : 0;
    std::vector<std::jthread> threads;
    for (int first = 1; first <= count; first++) threads.emplace_back(rounds, first, count);
    if (count == 0) rounds(1, 1);
}
