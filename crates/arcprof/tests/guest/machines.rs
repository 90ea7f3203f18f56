//! The guests themselves: a test that failed in one must fail here too.

use crate::support::{Machine, Sandbox};

#[test]
fn a_guest_passes_on_its_files_its_output_and_its_failure() {
    for machine in Machine::guests() {
        let sandbox = Sandbox::on(machine);
        sandbox.write("prog.c", "int main(void) { return 7; }");
        sandbox.run("gcc prog.c -o prog");
        let outcome =
            sandbox.try_execute("as-user id -u >user; echo 'out'; echo err >&2; ./prog; true");
        assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (7, "out\n", "err\n"));
        assert_eq!(sandbox.run("cat user").stdout, "65534\n");
    }
}
