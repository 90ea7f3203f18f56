//! The values that hits show.

use serde_json::json;

use crate::live::{backends, column, hits, values};
use crate::support::Sandbox;
use crate::support::has_tools;
use crate::{CLANG, built};

fn builds() -> [String; 5] {
    [
        "gcc -O2 -g",
        "gcc -O2 -gdwarf-4 -pg",
        "gcc -O0 -g",
        &format!("{CLANG} -O0 -g"),
        &format!("{CLANG} -O2 -g"),
    ]
    .map(|compiler| format!("{compiler} -w"))
}

#[test]
fn each_inlined_site_has_exactly_its_own_parameters() {
    for compiler in ["gcc", CLANG] {
        let sandbox = built(&format!("{compiler} -O2 -g"), "shared_entry.c");
        for backend in backends() {
            let hits = hits(&sandbox, &format!("--backend {backend} 'outer $params' -- ./prog"));
            assert_eq!(column(&hits, "name"), json!(vec![["dfd", "name", "buf", "flags"]; 4]));
            assert_eq!(column(&hits, "type")[0], json!(["int", "const char *", "char *", "int"]));
            let expected = json!([
                [-100, "one", "", 256],
                [12, "two", "", 22],
                [13, "three", "", 33],
                [14, "four", "", 44]
            ]);
            assert_eq!(column(&hits, "value"), expected, "{compiler} {backend}");

            let buffers =
                values(&sandbox, &format!("--backend {backend} 'outer buf:u64' -- ./prog"));
            let distances = [1, 2, 3]
                .map(|site| buffers[site][0].as_u64().unwrap() - buffers[0][0].as_u64().unwrap());
            assert_eq!(distances, [1, 2, 3]);
        }
    }
}

#[test]
fn floats_structs_and_stack_arguments() {
    let expected = json!([[2.5, 7], [{"lo": 11, "hi": 22}, 33], [{"a": 1, "b": 2, "c": 3}, 44], [1, 2, 3, 4, 5, 6, 7, 8]]);
    for compiler in builds() {
        let sandbox = built(&compiler, "abi.c");
        assert_eq!(values(&sandbox, "'with_* $params' -- ./prog"), expected, "{compiler}");
        assert_eq!(
            values(&sandbox, "'with_pair p.hi' 'with_big g.c' -- ./prog"),
            json!([[22], [3]]),
            "{compiler}"
        );
    }
}

#[test]
fn every_kind_of_value() {
    let specs = "'scalars $params' 'packed f big' 'spilled $params' 'half%return $retval n' 'small%return $retval' \
                 'large%return $retval' 'word%return $retval' 'countdown n own counter' 'lines:3 $vars'";
    let expected = json!([
        [-1, 65535, -5_000_000_000_i64, u64::MAX, true, "BLUE", 0.25],
        [{"low": 5, "negative": -3, "wide": 1_u64 << 39}, -2.5],
        [{"x": 0.5, "n": 6}, 7],
        [2.5, 5],
        [{"x": 1.5, "n": 8}],
        [{"a": 3, "b": 4, "c": 5}],
        ["hello"],
        [3, 77, 41],
        [4, 8, null],
    ]);
    for compiler in builds() {
        assert_eq!(
            values(&built(&compiler, "values.c"), &format!("{specs} -- ./prog")),
            expected,
            "{compiler}"
        );
    }
}

#[test]
fn no_value_is_taken_from_a_neighbour_or_a_namesake() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "for n in 1 2 3; do gcc -O2 -g -DPART=$n -c $SRC/probe/namesakes.c -o $n.o; done
        gcc [123].o -o prog; strip -g prog -o bare",
    );
    let specs = "'opaque s->id' 'narrow n:s64 u:s64 p->a:s64 f:f64' 'extended%return $retval' \
                 'vector%return $retval' 'second total'";
    assert_eq!(
        values(&sandbox, &format!("{specs} -- ./prog")),
        json!([[8], [-1, u32::MAX, 1, 1.5], [{"x": 2.5}], [{"v": [1.0, 2.0, 3.0, 4.0]}], [2]])
    );
    assert_eq!(values(&sandbox, "'narrow counter total' -- ./bare"), json!([["0x29", null]]));
    for (spec, cause) in [("opaque c->id", "not described"), ("narrow total", "several variables")]
    {
        sandbox.fails(&format!("arcprof probe -x prog -D '{spec}'"), 1, &[cause]);
    }
}

#[test]
fn pointers_strings_and_what_was_optimised_away() {
    let sandbox = built("gcc -O2 -g -w", "values.c");
    for backend in backends() {
        let run = |specs: &str| hits(&sandbox, &format!("--backend {backend} {specs} -- ./prog"));
        let walks =
            run("'walk a->b.c[2] a->next->id a->bits.negative a->b.label a->whole:x8 greeting'");
        assert_eq!(
            column(&walks, "value"),
            json!([[30, 2, -3, "tag", "0x41", "hello"], [null, null, null, null, null, "hello"]])
        );
        assert_eq!(walks[1]["args"][0]["unavailable"], "cannot read memory at 0x8");

        let texts = run("'text $params'");
        assert_eq!(column(&texts[..2], "value"), json!([["a\"b\n\u{1b}é", ""], [null, null]]));
        assert_eq!(
            column(&texts, "unavailable")[1],
            json!(["null pointer", "cannot read memory at 0x10"])
        );
        assert!(
            texts[2]["args"][0]["value"].as_str().unwrap().starts_with("xxx")
                && texts[2]["args"][0]["truncated"] == true
        );

        assert_eq!(
            column(&run("'computed $params' 'cloned $params'"), "value"),
            json!([[31, 99], [1, 123], [2, 456]])
        );
    }
    let text = sandbox.run("arcprof probe 'first=text s' -- ./prog").stdout;
    assert!(text.contains(r#"first=text+0x0  s="a\"b\n\u{1b}é""#), "{text}");
}

#[test]
fn types_are_found_in_their_own_units() {
    let package = "llvm-dwp -e prog -o prog.dwp; rm *.dwo";
    for (compiler, after) in [
        ("g++ -gdwarf-4", ""),
        ("g++ -gdwarf-4 -gsplit-dwarf", ""),
        ("g++ -gdwarf-5 -gsplit-dwarf", ""),
        ("clang++ -gdwarf-5 -gsplit-dwarf", ""),
        ("clang++ -gdwarf-4 -gsplit-dwarf", package),
        ("clang++ -gdwarf-5 -gsplit-dwarf", package),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "{compiler} -fdebug-types-section -c $SRC/probe/names.cc; g++ names.o -o prog; {after}"
        ));
        assert_eq!(
            values(&sandbox, "'Box::area *this this->id' -- ./prog"),
            json!([[{"Base": {"id": 3}, "side": 4}, 3]]),
            "{compiler} {after}"
        );
    }
}

#[test]
fn cpp_names_and_exceptions() {
    for compiler in ["g++ -O0 -g", "clang++ -O0 -g -fdebug-types-section"] {
        let sandbox = built(compiler, "names.cc");
        let found =
            hits(&sandbox, "'parse $params' 'Box::area *this this->id' 'twice $params' -- ./prog");
        assert_eq!(
            column(&found, "value"),
            json!([[2], ["seven"], [{"Base": {"id": 3}, "side": 4}, 3], [2], [1.5]]),
            "{compiler}"
        );
        assert_eq!(found[1]["function"], "parse(char const*)");
        assert_eq!(values(&sandbox, "'parse(char const*) text' -- ./prog"), json!([["seven"]]));
    }
    let sandbox = built("g++ -O2 -g", "names.cc");
    for backend in backends() {
        let returns =
            values(&sandbox, &format!("--backend {backend} 'risky%return n $retval' -- ./prog"));
        assert_eq!(returns, json!([[0, 0], [2, 2]]), "the call that threw did not return");
    }
}

#[test]
fn rust_names_and_values() {
    if !has_tools(&["rustc"]) {
        return;
    }
    let [first, second] = [json!(["world", {"Some": {"__0": 3}}, 0.5]), json!(["", "None", 1.0])];
    let specs = "'greeter::greet $params' 'greet%return $retval' 'Square::area scale' -- ./prog";
    assert_eq!(
        values(&built("rustc -g", "names.rs"), specs),
        json!([first, [5], second, [0], [2]])
    );
    // No caller uses the result, so the optimised function leaves something else in its register.
    assert_eq!(
        values(&built("rustc -g -O", "names.rs"), specs),
        json!([first, [null], second, [null], [2]])
    );
}

#[test]
fn an_ifunc_means_its_implementation_and_its_stub_is_no_site() {
    let sandbox = built("gcc -O2 -g -fPIC -shared", "ifunc.c");
    sandbox.run("mv prog libpick.so; gcc -O2 -g -DCALLER $SRC/probe/ifunc.c -L. -lpick -Wl,-rpath,$PWD -o prog");
    for backend in backends() {
        assert_eq!(
            values(&sandbox, &format!("--backend {backend} 'pick $params' -- ./prog")),
            json!([[7]])
        );
    }
}

#[test]
fn symbols_are_enough() {
    let sandbox = built("gcc -O2 -w", "values.c");
    for backend in backends() {
        let specs = "'text $params' 'half $arg1:s32 %di:u8 counter:s32' 'word%return $retval:string +1($retval):u8'";
        let found = values(&sandbox, &format!("--backend {backend} {specs} -- ./prog"));
        assert_eq!(found, json!([[], [], [], [5, 5, 41], ["hello", 101]]));
    }
}
