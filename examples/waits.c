/* Two readers wait for a lock, which a third thread holds while it sleeps as if for a slow disk. */
#include <pthread.h>
#include <unistd.h>

enum { ROUNDS = 20 };

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile unsigned table;

__attribute__((noinline)) void save_table(void) {
    pthread_mutex_lock(&table_lock);
    usleep(20000);
    pthread_mutex_unlock(&table_lock);
    usleep(5000);
}

__attribute__((noinline)) void look_up(void) {
    pthread_mutex_lock(&table_lock);
    unsigned entry = table;
    pthread_mutex_unlock(&table_lock);
    for (volatile unsigned i = 0; i < 3000000 + entry; i++) {}
}

static void *reader(void *unused) {
    for (int round = 0; round < ROUNDS; round++) look_up();
    return unused;
}

int main(void) {
    pthread_t readers[2];
    for (int i = 0; i < 2; i++) pthread_create(&readers[i], NULL, reader, NULL);
    for (int round = 0; round < ROUNDS; round++) save_table();
    for (int i = 0; i < 2; i++) pthread_join(readers[i], NULL);
    return 0;
}
