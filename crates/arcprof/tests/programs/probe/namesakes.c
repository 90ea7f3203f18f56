/* Three files in one. Two of them each have a `struct context` and a `total` of their own. */
#define APART __attribute__((noipa))

#if PART == 1
struct context { int id, extra; } theirs = { 5, 6 };
static volatile int total = 1;
int first(void) { return total; }

#elif PART == 2
struct context { long padding; int id; } mine = { 99, 7 };
struct single { int id; } only = { 8 };
static volatile int total = 2;
APART int second(void) { return total; }

#else
typedef float lanes __attribute__((vector_size(16)));
struct pair { int a, b; };
struct wide { long double x; };
struct wrapped { lanes v; };
extern struct context mine;
extern struct single only;
int second(void), counter = 41, before = -1, after = -1;

APART void opaque(struct context *c, struct single *s) {}
APART void narrow(int n, unsigned u, struct pair *p, float f) {}
APART struct wide extended(void) { return (struct wide){ 2.5L }; }
APART struct wrapped vector(void) { return (struct wrapped){ { 1, 2, 3, 4 } }; }

int main(void) {
    opaque(&mine, &only);
    narrow(-1, -1, &(struct pair){ 1, 2 }, 1.5f);
    return extended().x + vector().v[0] + second() < 0;
}
#endif
