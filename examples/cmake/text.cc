#include "text.h"

#include <sstream>

text::Words text::split(const std::string &line) {
    std::istringstream stream(line);
    Words words;
    for (std::string word; stream >> word;) words.push_back(word);
    return words;
}

void text::count(Counts &counts, const Words &words) {
    for (const auto &word : words) counts[word]++;
}
