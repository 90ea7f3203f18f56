#include <map>
#include <string>
#include <vector>

namespace text {
using Words = std::vector<std::string>;
using Counts = std::map<std::string, int>;

Words split(const std::string &line);
void count(Counts &counts, const Words &words);
}
