static volatile int sink;

__attribute__((noinline)) void plugin_leaf(void) { sink++; }
void plugin_tail(void) { plugin_leaf(); }
__attribute__((constructor)) static void plugin_start(void) { sink++; }

/* The loader runs this while it relocates the library. */
static void (*plugin_choose(void))(void) { return plugin_tail; }
static void chosen(void) __attribute__((ifunc("plugin_choose")));
void plugin_run(void) { chosen(); sink++; }
