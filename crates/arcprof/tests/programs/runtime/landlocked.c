/* usage: landlocked PROGRAM. Runs the program where it may write only below the working folder. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct landlock_ruleset_attr handled = {
        LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG};
    struct landlock_path_beneath_attr here = {handled.handled_access_fs, open(".", O_PATH)};
    int rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &here, 0) != 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        syscall(SYS_landlock_restrict_self, rules, 0) != 0)
        return 1;
    return execv(argv[1], argv + 1);
}
