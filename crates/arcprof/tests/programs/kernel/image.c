// Stands for a kernel or, with -DMODULE, for one of its modules. Each function calls the next, and
// each call is followed by a label, by which a test knows the return address.
#define CALL(function, label) \
    do { function(); __asm__ volatile(".globl " #label "\n" #label ":"); } while (0)
#define PAD(bytes) __asm__ volatile(".skip " #bytes ", 0x90")

volatile int counter;
void imported(void);

static inline __attribute__((always_inline)) void count(void) {
    __asm__ volatile(".globl in_count\nin_count: nop");
    counter += BUILD;
}

#ifdef MODULE
__attribute__((section(".gnu.linkonce.this_module"))) char this_module[64];
__attribute__((section(".init.text"))) void start(void) { CALL(imported, in_start); }
__attribute__((section(".text.unlikely"))) void rare(void) { CALL(imported, in_rare); }
#else
__attribute__((section("__ksymtab"))) char exports[8];
void _stext(void) { PAD(300000); }
void imported(void) {}
#endif

void leaf(void) { PAD(8); count(); imported(); }
void fourth(void) { CALL(leaf, in_fourth); }
void third(void) { PAD(3); CALL(fourth, in_third); }
void second(void) { PAD(21); CALL(third, in_second); }
void first(void) { PAD(37); CALL(second, in_first); }
void _etext(void) {}
