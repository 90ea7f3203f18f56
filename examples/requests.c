/* Serves 30,000 requests. One in 2,000 is a search, which takes hundreds of times as long. */
#include <stdio.h>

struct request { int id; const char *kind; };

static volatile unsigned checksum;

__attribute__((noinline)) void render_page(void) {
    for (unsigned i = 0; i < 20000; i++) checksum = checksum * 31 + i;
}

__attribute__((noinline)) void scan_table(void) {
    for (unsigned i = 0; i < 10000000; i++) checksum = checksum * 33 + i;
}

__attribute__((noinline)) int handle(const struct request *request) {
    if (request->kind[0] == 's') scan_table();
    render_page();
    return request->id >= 0;
}

int main(void) {
    int served = 0;
    for (int id = 0; id < 30000; id++) {
        served += handle(&(struct request){id, id % 2000 ? "read" : "search"});
    }
    printf("served %d requests\n", served);
    return 0;
}
