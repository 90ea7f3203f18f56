//! The files of a kernel and its modules, against profiles that are made up for them.
#![cfg(target_arch = "x86_64")]

use std::collections::BTreeMap;

use arcprof_profile::formats::native;
use arcprof_profile::*;

use crate::support::Sandbox;

const LINKED: u64 = 0xffff_ffff_8120_0000;
/// Where a recording takes a kernel to be linked if it cannot learn that.
const USUAL: u64 = 0xffff_ffff_8100_0000;
const SLIDE: u64 = 0x1a60_0000;
const STACK: [&str; 5] = ["first", "second", "third", "fourth", "leaf"];
const ID: [u8; 8] = [0x11; 8];

/// `vmlinux` and `demo.ko`, and other builds of them in `other`.
fn built() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "build() {{
            flags=\"-O0 -g -fno-pie -mcmodel=kernel -nostdlib -DBUILD=$2 $SRC/kernel/image.c\"
            gcc $flags -static -no-pie -Wl,-Ttext=$3,-e,first,--build-id=0x$2$2$2$2$2$2$2$2 -o $1/vmlinux
            gcc $flags -DMODULE -r -gz -Wl,--build-id=0x$2$2$2$2$2$2$2$2,--compress-debug-sections=zlib -o $1/demo.ko
        }}
        mkdir other; build . 11 {LINKED:#x}; build other 22 {:#x}",
        LINKED + 0x1000
    ));
    sandbox
}

/// By `nm`, each with its size. A module's are offsets into their sections.
fn symbols(sandbox: &Sandbox, file: &str) -> BTreeMap<String, (u64, u64)> {
    let listing = sandbox.run(&format!("nm -P --defined-only {file}")).stdout;
    let symbol = |line: &str| {
        let words = Vec::from_iter(line.split(' '));
        let number = |at| words.get(at).and_then(|it: &&str| u64::from_str_radix(it, 16).ok());
        (words[0].to_owned(), (number(2).unwrap(), number(3).unwrap_or(0)))
    };
    listing.lines().map(symbol).collect()
}

/// Writes a profile of ten samples in `STACK`, at the file's addresses plus `shift`.
fn write(sandbox: &Sandbox, name: &str, file: &str, module: Module, shift: u64) {
    let (symbols, mut builder) = (symbols(sandbox, file), ProfileBuilder::default());
    let is_named = module.symbols > SymbolQuality::Missing;
    let module = Some(builder.module(Module { kind: ModuleKind::Kernel, ..module }));
    let moved = |address: u64| ModuleAddress(address.wrapping_add(shift));
    let stack = STACK.iter().fold(None, |callers, &name| {
        let address = match name {
            "leaf" => symbols["in_count"].0,
            _ => symbols[&format!("in_{name}")].0 - 1,
        };
        // kallsyms has no sizes, so those of a recording include the padding.
        let (start, size) = (moved(symbols[name].0), symbols[name].1 + 3);
        let function = match is_named {
            true => Function { name: name.into(), start, size, ..Function::default() },
            false => Function {
                name: "[unknown]".into(),
                kind: FunctionKind::Unnamed,
                ..Function::default()
            },
        };
        let location = builder.bare_location(Function { module, ..function }, moved(address));
        Some(builder.stack(callers, location))
    });
    let metric = builder.metric(Metric::new("cpu-clock", Unit::CpuNanoseconds));
    let (thread, amount) = (builder.thread(Thread::default()), Amount::new(10, 10));
    builder.add_sample(Sample { metric, thread, stack: stack.unwrap(), labels: None, amount });
    sandbox.write(name, native::write(&builder.finish()).unwrap());
}

fn named(path: &str, start: u64) -> Module {
    let text = ModuleAddress(start)..ModuleAddress(start + 0x10_0000);
    let (path, build_id, symbols) = (path.into(), ID.into(), SymbolQuality::Functions);
    Module { path, build_id, text, symbols, ..Module::default() }
}

#[track_caller]
fn assert_has_lines(sandbox: &Sandbox, arguments: &str, module: &str) {
    let report = sandbox.report(&format!("{arguments} --by inline"));
    assert_eq!((report.own("count"), report.total("first")), (1.0, 1.0), "{arguments}");
    assert_eq!(report.row("count")["module"], module);
    let report = sandbox.report(&format!("{arguments} --by line"));
    let hottest = &report.rows()[0];
    assert!(
        hottest["file"].as_str().unwrap().ends_with("image.c") && hottest["line"] == 11,
        "{hottest}"
    );
}

#[test]
fn a_vmlinux_is_found_and_checked_wherever_the_kernel_was() {
    let sandbox = built();
    let hidden = Module { path: "[kernel]".into(), build_id: ID.into(), ..Module::default() };
    let old = Module { build_id: Vec::new(), symbols: SymbolQuality::Functions, ..hidden.clone() };
    write(&sandbox, "usual", "vmlinux", named("[kernel]", USUAL), USUAL.wrapping_sub(LINKED));
    write(&sandbox, "hidden", "vmlinux", hidden, SLIDE);
    write(&sandbox, "old", "vmlinux", old, SLIDE);
    for profile in ["usual", "hidden", "old"] {
        assert_has_lines(&sandbox, &format!("{profile} -x vmlinux"), "[kernel]");
        sandbox.fails(&format!("arcprof report {profile} -x other/vmlinux"), 1, &["mismatch"]);
        let annotation =
            sandbox.run(&format!("arcprof annotate leaf {profile} -x vmlinux --all")).stdout;
        assert!(
            annotation.contains("counter += BUILD") && annotation.contains("call    imported"),
            "{annotation}"
        );
    }
    assert_eq!(sandbox.report("old").own("leaf"), 1.0);
    for place in [
        "usr/lib/debug/boot/vmlinux-6.1",
        "lib/modules/6.1/vmlinux",
        ".build-id/11/11111111111111.debug",
    ] {
        sandbox.run(&format!(
            "rm -rf debug; install -D vmlinux debug/{place}; cp other/vmlinux debug"
        ));
        assert_has_lines(&sandbox, "hidden --debug-dir debug", "[kernel]");
    }
    sandbox.run(
        "install -D vmlinux server/buildid/1111111111111111/debuginfo
        DEBUGINFOD_URLS=file://$PWD/server arcprof merge usual -o downloaded",
    );
    assert_has_lines(&sandbox, "downloaded", "[kernel]");
}

#[test]
fn a_merge_joins_the_functions_of_kernels_that_were_placed_differently() {
    let sandbox = built();
    write(&sandbox, "one", "vmlinux", named("[kernel]", USUAL), USUAL.wrapping_sub(LINKED));
    write(&sandbox, "two", "vmlinux", named("[kernel.kallsyms]", LINKED + SLIDE), SLIDE);
    sandbox.run("arcprof merge one -x vmlinux -o three; arcprof merge one two three -o all");
    let report = sandbox.report("all");
    assert_eq!((report.rows().len(), report.own("leaf")), (STACK.len(), 1.0));
    assert_eq!(report.summary("samples"), 30.0);
    sandbox.run("arcprof merge two one -o both");
    assert_has_lines(&sandbox, "both -x vmlinux", "[kernel.kallsyms]");
}

#[test]
fn a_module_is_linked_and_checked_however_it_is_packed() {
    let sandbox = built();
    write(&sandbox, "profile", "demo.ko", named("[demo]", 0), 0);
    sandbox.run("xz -k demo.ko; gzip -k demo.ko; zstd -q demo.ko; install -D demo.ko.xz debug/lib/modules/6.1/kernel/demo.ko.xz");
    for files in ["-x demo.ko", "-x demo.ko.gz", "-x demo.ko.zst", "--debug-dir debug"] {
        assert_has_lines(&sandbox, &format!("profile {files}"), "[demo]");
    }
    sandbox.fails("arcprof report profile -x other/demo.ko", 1, &["mismatch"]);
    sandbox.fails(
        "head -c 300 demo.ko.xz >cut.ko.xz; arcprof report profile -x cut.ko.xz",
        1,
        &["cut.ko.xz is not a whole kernel module"],
    );
    // The last two lie in other sections, which the file has at the same address as the first.
    for (function, callee) in [("third", "fourth"), ("rare", "imported"), ("start", "imported")] {
        let text =
            sandbox.run(&format!("arcprof annotate {function} profile -x demo.ko --all")).stdout;
        let (source, call) = (format!("in_{function})"), format!("call    {callee}\n"));
        assert!(text.contains(&source) && text.contains(&call), "{text}");
    }
}
