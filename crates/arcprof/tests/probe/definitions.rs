//! What is answered with no program running.

use crate::support::{Sandbox, has_tools};
use crate::{CLANG, built};

fn argument_names(definition: &str) -> Vec<&str> {
    definition.split(' ').skip(2).map(|argument| argument.split('=').next().unwrap()).collect()
}

#[test]
fn every_compiler_and_architecture_gives_the_same_four_sites() {
    for (compiler, first) in [
        ("gcc", "%di"),
        ("gcc -gdwarf-4", "%di"),
        (CLANG, "%di"),
        ("aarch64-linux-gnu-gcc", "%x0"),
        ("powerpc64le-linux-gnu-gcc", "%gpr3"),
    ] {
        let is_native = first == "%di";
        if (is_native && !cfg!(target_arch = "x86_64"))
            || !has_tools(&[compiler.split(' ').next().unwrap()])
        {
            continue;
        }
        let sandbox = built(&format!("{compiler} -O2 -g"), "shared_entry.c");
        let outcome = sandbox.run("arcprof probe -x prog -D 'outer $params'");
        let lines: Vec<_> = outcome.stdout.lines().collect();
        assert_eq!(
            lines.iter().map(|line| argument_names(line)).collect::<Vec<_>>(),
            [["dfd", "name", "buf", "flags"]; 4],
            "{compiler}"
        );
        assert!(
            lines[0].starts_with("p:probe_prog/outer /")
                && lines[0].contains(&format!("dfd={first}:s32")),
            "{lines:?}"
        );
        assert!(
            lines[1].contains(r"dfd=\-100:s32") && lines[1].ends_with(r"flags=\256:s32"),
            "{lines:?}"
        );
        assert_eq!(outcome.stderr, "");

        sandbox.run(&format!("{compiler} -O2 -g -fPIC -shared $SRC/probe/ifunc.c -o libpick.so"));
        let chosen = sandbox.run("arcprof probe -x libpick.so -D 'p=pick $params'").stdout;
        assert_eq!(
            chosen,
            sandbox.run("arcprof probe -x libpick.so -D 'p=pick_impl x'").stdout,
            "{compiler}"
        );
    }
}

#[test]
fn a_patchable_entry_is_one_site() {
    for (compiler, first, register) in [
        ("aarch64-linux-gnu-gcc", 0, "%x0"),
        ("aarch64-linux-gnu-gcc -mbranch-protection=standard", 0, "%x0"),
        // Its no-ops come before the two instructions that only calls from other modules run.
        ("powerpc64le-linux-gnu-gcc", 16, "%gpr3"),
    ] {
        if !has_tools(&[compiler.split(' ').next().unwrap()]) {
            continue;
        }
        let sandbox = Sandbox::new();
        sandbox.write("f.c", "int total;\nint f(int a) {\n return total += a; }\nint main() {}");
        sandbox.run(&format!("{compiler} -O2 -g -fpatchable-function-entry=2 f.c -o prog"));
        let outcome = sandbox
            .run("arcprof probe -k prog -D 'f $params' -D 'g=f.c:2 a' -D 'h=f:0 a' -D f%return");
        let entries =
            ["f", "g", "h"].map(|it| format!("p:probe/{it} f+{first} a={register}:s32\n"));
        let expected = format!("{}r:probe/f__return f+{first}\n", entries.concat());
        assert_eq!((outcome.stdout, outcome.stderr), (expected, String::new()), "{compiler}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn btf_gives_an_entry_what_dwarf_does() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "f.c",
        "struct pair { long a, b; }; struct big { long a[3]; };
         typedef struct node { struct node *next; unsigned bits : 3; union { short n; }; } node;
         unsigned char f(struct pair p, struct big big, const node *n, long c, long d, long e, int last) { return 0; }
         int main() {}",
    );
    sandbox.run("gcc -O2 -g f.c -o dwarf; gcc -O2 -gbtf f.c -o btf");
    let define = |file| {
        let specs = "-D 'f p.b big.a[2] n->next->bits n->n last' -D 'f%return $retval'";
        sandbox.run(&format!("arcprof probe -k {file} {specs}")).stdout
    };
    let expected = "p:probe/f f+0 b=%si:s64 a_2=+24(%sp):s64 bits=+8(+0(%dx)):b3@0/8 n=+10(%dx):s16 last=+32(%sp):s32\n\
                    r:probe/f__return f+0 retval=$retval:u8\n";
    assert_eq!([define("btf"), define("dwarf")], [expected; 2]);
    sandbox.fails("arcprof probe -k btf -D 'f m'", 1, &["no parameter is named `m`", "p, big, n"]);
}

#[test]
fn every_debug_form_gives_the_same_arguments() {
    if !has_tools(&["dwz", "llvm-dwp"]) {
        return;
    }
    let sandbox = built("gcc -O2 -g", "shared_entry.c");
    sandbox.run(
        "cc() { gcc -O2 -g $SRC/probe/shared_entry.c \"$@\"; }
         cc -flto -o lto
         cc -gsplit-dwarf -o dwo
         cc -gsplit-dwarf -gdwarf-4 -o dwp; llvm-dwp -e dwp -o dwp.dwp; rm dwp*.dwo
         cc -fno-asynchronous-unwind-tables -o dframe
         objcopy --compress-debug-sections=zstd prog zstd
         objcopy --only-keep-debug prog link.dbg; objcopy -S --add-gnu-debuglink=link.dbg prog link
         cp prog dwz; cp prog twin; dwz -m common dwz twin",
    );
    let fetches = |file| {
        sandbox
            .run(&format!("arcprof probe -x {file} -D 'outer $params' | cut -d' ' -f3- | sort"))
            .stdout
    };
    assert_eq!(fetches("prog").lines().count(), 4);
    for file in ["lto", "dwo", "dwp", "dframe", "zstd", "link", "dwz"] {
        assert_eq!(fetches(file), fetches("prog"), "{file}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_kernel_gets_kprobes_and_what_cannot_be_said_is_left_out() {
    let sandbox = built("gcc -O2 -g -w -no-pie", "values.c");
    let outcome = sandbox.run("arcprof probe -k prog -D 'walk a->next->id counter t=a->b.label' -D 'word%return $retval:string' -D 'scalars f g'");
    let expected = "p:probe/walk walk+0 id=+0(+24(%di)):s32 counter=@counter:s32 t=+12(%di):string\n\
                    r:probe/word__return word+0 retval=+0($retval):string\n\
                    p:probe/scalars scalars+0 f=%r9:s32\n";
    assert_eq!(outcome.stdout, expected);
    assert!(outcome.stderr.contains("`g` is left out at scalars+0x0"), "{outcome:?}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_kernel_accepts_the_definitions() {
    if !crate::live::backends().contains(&"uprobe") {
        return;
    }
    // They are never enabled, so they fire nowhere.
    let script = r#"
        [ -e /sys/kernel/tracing/uprobe_events ] || mount -t tracefs nodev /sys/kernel/tracing
        events=/sys/kernel/tracing/uprobe_events group=definitions_$$
        trap 'for name in $(grep -o "$group/[^ ]*" $events); do echo "-:$name" >>$events; done' EXIT
        arcprof probe -x prog -D '* $vars' -D 'walk *a greeting:string' -D 'large%return $retval' >all
        sed "s/probe_prog/$group/" all | while read -r line; do echo "$line" >>$events; done
        grep -c $group/ $events; wc -l <all"#;
    for compiler in ["gcc -O2", "gcc -O0"] {
        let sandbox = built(&format!("{compiler} -g -w"), "values.c");
        sandbox.write("script", script);
        let counts: Vec<u32> = sandbox
            .run("unshare -m bash -e -o pipefail script")
            .stdout
            .lines()
            .map(|it| it.parse().unwrap())
            .collect();
        assert!(counts[0] == counts[1] && counts[0] > 15, "{counts:?}");
    }
}

#[test]
fn listings() {
    let sandbox = built("gcc -O0 -g -w", "values.c");
    let ask = |question: &str| sandbox.run(&format!("arcprof probe -x prog {question}")).stdout;
    assert_eq!(ask("-F 'co*'"), "computed\ncountdown\n");
    assert!(
        ask("-V lines:3")
            .ends_with("\t\tint\tn\n\t\tint\tdoubled\n\t\tint\tlater\t(not yet initialised)\n")
    );
    assert!(
        ask("-L lines:1-2")
            .ends_with(":1>\n      1      int doubled = n * 2;\n      2      keep(&doubled);\n")
    );
    assert!(ask("-L values.c:2+1").ends_with("\n         #include <stdbool.h>\n"));
    let line = sandbox.run("grep -n marked $SRC/probe/values.c | cut -d: -f1").stdout;
    assert_eq!(
        ask(&format!("-D 'probe/values.c:{} later'", line.trim())),
        ask("-D 'lines@values.c:4 later'")
    );
}

#[test]
fn mistakes_are_explained() {
    let sandbox = built("gcc -O2 -g -w", "values.c");
    let fails = |spec: &str, code, words: &[&str]| {
        sandbox.fails(&format!("arcprof probe -x prog -D '{spec}'"), code, words)
    };
    fails("walk a->b.c[x]", 2, &["  walk a->b.c[x]\n              ^"]);
    fails("wlak", 1, &["nearest", "walk"]);
    fails("walk b", 1, &["no variable is named `b`", "in scope are: a"]);
    fails("walk a->nxt", 1, &["no member `nxt`", "next"]);
    fails("walk a->b.c[4]", 1, &["index 4 is outside"]);
    fails("walk+9999", 1, &["outside the function"]);
    fails("lines+1", 1, &["inside an instruction"]);
    fails("values.c:2", 1, &["has no code"]);
    fails("computed%return", 1, &["inlined everywhere"]);
    sandbox.run("gcc -DCALLER -shared -fPIC $SRC/probe/ifunc.c -o caller.so");
    sandbox.fails("arcprof probe -x caller.so -D pick", 1, &["PLT stub"]);
    sandbox.fails("arcprof probe -x $SRC/spin.h -F", 1, &["spin.h"]);
    sandbox.fails("arcprof probe main", 2, &["give a command"]);
}

#[test]
fn damaged_debug_information_never_panics() {
    let sandbox: Sandbox = built("gcc -O2 -g -w", "values.c");
    let whole = std::fs::read(sandbox.path("prog")).unwrap();
    let start = sandbox.run(r"readelf -SW prog | sed -n 's/.*\.debug_info *PROGBITS *[0-9a-f]* \([0-9a-f]*\).*/\1/p'").stdout;
    let start = usize::from_str_radix(start.trim(), 16).unwrap();
    let mut random = 1_u64;
    for _ in 0..60 {
        let mut damaged = whole.clone();
        for _ in 0..12 {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            damaged[start + (random >> 33) as usize % (whole.len() - start)] = (random >> 24) as u8;
        }
        sandbox.write("damaged", damaged);
        let outcome = sandbox.try_run("arcprof probe -x damaged -D '* $vars' -D 'walk *a'");
        assert!(outcome.code <= 1, "{outcome:?}");
    }
}
