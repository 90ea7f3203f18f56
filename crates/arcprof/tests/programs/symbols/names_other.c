#include "spin.h"

KEEP static void helper(long n) { SPIN(n + 4); }

void other(long n) { helper(n); }
