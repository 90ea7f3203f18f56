/* Built several times, with -DWORK= naming its one busy function. */
#include "spin.h"

KEEP static void WORK(long n) { SPIN(n); }

void plugin_run(int calls, long n) {
    while (calls--) WORK(n);
}
