/* A kernel module whose values are known, and which needs no headers. Writing to its parameter
   `go` calls `set`. VERMAGIC, and the file `versions`, come from a module of the guest. */
#define IN(name) __attribute__((used, section(name), aligned(8)))
#define APART __attribute__((noipa))

enum colour { RED, GREEN = 5 };
struct node {
    struct node *next;
    int id : 5;
    enum colour colour;
    char tag[4];
    const char *name;
};

static struct node last = {0, -3, GREEN, "abcd", "last"};
static struct node first = {&last, 7, RED, "ab", "first"};
static long total = 1000;
IN(".data..percpu") long each_cpu;

static inline __attribute__((always_inline)) void add(long amount)
{
    *(volatile long *)&total += amount;
}

APART int visit(struct node *node, int depth)
{
    add(depth);
    return depth * -2;
}

APART int jump(struct node *node, int depth)
{
    return visit(node, depth + 1);
}

APART int scale(int factor)
{
    int product = factor * (int)total;
    add(product); /* marked */
    return product;
}

APART __attribute__((no_instrument_function, patchable_function_entry(0))) int hidden(int n)
{
    return n + 1;
}

APART int forbidden(int n)
{
    return n + 2;
}
IN("_kprobe_blacklist") static void *blacklisted = forbidden;

APART __attribute__((section(".init.text"))) int early(int n)
{
    return n + 3;
}

static int set(const char *text, const void *parameter)
{
    visit(&first, 1);
    jump(&last, 1);
    visit((struct node *)0xdead000000000100, 3);
    visit(0, 4);
    scale(2);
    return 0;
}

IN(".gnu.linkonce.this_module") __attribute__((aligned(64))) struct {
    char head[24], name[56], rest[1968];
} __this_module = {.name = "sample"};

static const struct {
    unsigned flags;
    int (*set)(const char *, const void *);
    void *get, *free;
} operations = {.set = set};

IN("__param") static const struct {
    const char *name;
    const void *module, *operations;
    unsigned short permissions;
    signed char level;
    unsigned char flags;
    void *argument;
} go = {"go", &__this_module, &operations, 0200, -1};

IN(".modinfo") static const char information[] = "license=Dual MIT/GPL\0name=sample\0vermagic=" VERMAGIC;
asm(".pushsection __versions, \"a\"\n.balign 8\n.incbin \"versions\"\n.popsection");
#ifdef __aarch64__
IN(".plt") static const char stubs;
IN(".init.plt") static const char early_stubs;
IN(".text.ftrace_trampoline") static const char tracer_stub;
#endif
