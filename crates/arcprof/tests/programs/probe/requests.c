/* Of 4,000 requests, each hundredth is of kind 2, comes through from_batch, and spends 4 ms in
 * scan_table, half of it asleep. The others come through from_client and spend 50 us in look_up. */
#include "spin.h"
#include <time.h>
#include <unistd.h>

struct request {
    int id, kind;
    const char *user;
};

static long cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

#define BURN(ns) for (long end = cpu_time() + (ns); cpu_time() < end;) SPIN(3000)

KEEP void look_up(void) { BURN(50000); }
KEEP void scan_table(void) {
    BURN(2000000);
    usleep(2000);
    NO_TAIL_CALL;
}
KEEP void tidy_up(void) { BURN(50000000); }

KEEP int handle(const struct request *request) {
    if (request->kind == 2) scan_table();
    else look_up();
    return request->id;
}

KEEP int from_client(int id) { return handle(&(struct request){id, id % 2, "web"}) + 1; }
KEEP int from_batch(int id) { return handle(&(struct request){id, 2, "<b>nightly"}) + 2; }

int main(void) {
    for (int id = 0; id < 4000; id++) id % 100 ? from_client(id) : from_batch(id);
    tidy_up();
    NO_TAIL_CALL;
}
