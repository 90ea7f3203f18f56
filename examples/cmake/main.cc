// Counts the words of 300,000 made-up lines.
#include <iostream>

#include "text.h"

int main() {
    text::Counts counts;
    for (int line = 0; line < 300000; line++) {
        text::count(counts, text::split("the quick brown fox " + std::to_string(line % 5000)));
    }
    std::cout << counts.size() << " distinct words\n";
}
