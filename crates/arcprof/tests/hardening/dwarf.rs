//! Debug information that is circular, deep or broken by construction.

use crate::support::*;
use crate::{CAPPED, with_gmon};

fn built(fault: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -D{fault} $SRC/hardening/dwarf.S -o prog"));
    sandbox
}

#[test]
fn sound_information_gives_no_warning() {
    let sandbox = built("SOUND");
    let outcome = sandbox.run("arcprof probe -x prog -D 'main x'");
    assert!(outcome.stdout.contains("x=%di:u8") && outcome.stderr.is_empty(), "{outcome:?}");
}

#[test]
fn the_search_for_a_member_ends() {
    for fault in ["HOLDS_ITSELF", "DOUBLES"] {
        let sandbox = built(fault);
        let script = format!("{CAPPED} arcprof probe -x prog -D 'main x.absent'");
        sandbox.fails(&script, 1, &["no member `absent`"]);
    }
}

#[test]
fn a_location_that_needs_itself_is_given_up() {
    let sandbox = built("LOCATED_BY_ITSELF");
    let listed = sandbox.run(&format!("{CAPPED} arcprof probe -x prog -V main")).stdout;
    assert!(listed.contains("x\t(its location takes too many steps"), "{listed}");
}

#[test]
fn entries_that_cannot_be_read_are_warned_of() {
    for fault in ["NESTED", "BROKEN_ENTRY"] {
        let sandbox = built(fault);
        let outcome = sandbox.run(&format!("{CAPPED} arcprof probe -x prog -V main"));
        assert!(outcome.stderr.contains("prog is damaged"), "{fault}: {outcome:?}");
    }
}

#[test]
fn a_section_that_cannot_be_expanded_is_warned_of() {
    let sandbox = with_gmon("-g3 -gz");
    let mut bytes = std::fs::read(sandbox.path("prog")).unwrap();
    let offset = "readelf -SW prog | sed -n 's/.*\\.debug_str  *PROGBITS *[0-9a-f]* \\([0-9a-f]*\\).*/\\1/p'";
    let offset = usize::from_str_radix(sandbox.run(offset).stdout.trim(), 16).unwrap();
    bytes[offset + 40] ^= 0xff;
    sandbox.write("prog", bytes);
    let report = sandbox.report("gmon.out -x prog");
    assert_eq!(report.calls("work"), Some(40));
    let warnings = report.0["summary"]["warnings"].to_string();
    assert!(warnings.contains(".debug_str in prog is damaged"), "{warnings}");
}
