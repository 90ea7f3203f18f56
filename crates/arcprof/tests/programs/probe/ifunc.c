/* Calls to `pick` run `pick_impl`. With -DCALLER, the program that calls it through a PLT stub. */
#ifdef CALLER
int pick(int);
int main(void) { return pick(7) - 11; }
#else
static int pick_impl(int x) { return x + 4; }
static int (*pick_resolver(void))(int) { return pick_impl; }
int pick(int) __attribute__((ifunc("pick_resolver")));
#endif
