/* Built with -DPADDING=\"N\". Profiles a range that starts with a call and ends with a return address.
 * The calls before monstartup and after _mcleanup are not wanted. */
#include <sys/gmon.h>

void first(void), last(void);
extern char range_end[];

__asm__(".text\n"
        ".type first, @function\n"
        "first: call __fentry__\n call last\n ret\n"
        ".size first, . - first\n"
        ".fill " PADDING ", 1, 0x90\n"
        ".type last, @function\n"
        "last: call __fentry__\n ret\n"
        ".size last, . - last\n"
        "range_end:\n");

int main(void) {
    first();
    monstartup((unsigned long)first, (unsigned long)range_end);
    for (int i = 0; i < 3; i++) first();
    _mcleanup();
    first();
    return 0;
}
