/* All the time is in `step`, inlined in a template with a long name. */
#include "spin.h"
#include <map>
#include <string>
#include <vector>

static inline __attribute__((always_inline)) void step(long n) { SPIN(n); }

namespace demo {
template <class T> KEEP void crunch(const T &, long n) { step(n); }
KEEP int parse(const char *text) {
    crunch(std::map<std::string, std::vector<std::string>>(), 100000000);
    return *text == 0;
}
} // namespace demo

int main(int, char **argv) {
    int status = demo::parse(argv[0]);
    NO_TAIL_CALL;
    return status;
}
