/* Keeps a large table for the whole run, uses a buffer for each request, and forgets each name. */
#include <stdlib.h>
#include <string.h>

static char *volatile table, *volatile buffer, *volatile name;

__attribute__((noinline)) void load_table(void) {
    table = malloc(8000000);
    memset(table, 1, 8000000);
}

__attribute__((noinline)) void read_request(void) { buffer = malloc(4000); }

__attribute__((noinline)) void remember_user(const char *user) { name = strdup(user); }

int main(void) {
    load_table();
    for (int request = 0; request < 10000; request++) {
        read_request();
        remember_user("someone@example.com");
        free(buffer);
    }
    free(table);
    return 0;
}
