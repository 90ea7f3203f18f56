//! The stubs of each linker, with and without symbols and section headers. Which stub is whose is
//! known from the jumps that the linker aimed at them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::{Binary, ModuleSymbols};

use crate::support::*;

const IMPORTS: [&str; 4] = ["first", "second", "third", "addressed"];

/// The file as `sstrip` leaves it, but for its length.
pub fn without_sections(path: &Path) -> Binary {
    let mut bytes = std::fs::read(path).unwrap();
    // `e_shoff`, and then `e_shnum` with `e_shstrndx`.
    let fields = if bytes[4] == 2 { [40..48, 60..64] } else { [32..36, 48..52] };
    fields.into_iter().for_each(|field| bytes[field].fill(0));
    Binary::from_bytes(path, bytes).unwrap()
}

pub fn listed_by_nm(listing: &str) -> BTreeMap<String, u64> {
    let rows = listing.lines().filter_map(|line| {
        let (address, rest) = line.trim_start().split_once(' ')?;
        Some((rest.get(2..)?.to_owned(), u64::from_str_radix(address, 16).ok()?))
    });
    rows.collect()
}

fn jump_target(binary: &Binary, at: u64) -> u64 {
    match *binary.bytes_at(ModuleAddress(at), 5).unwrap() {
        [a, b, c, d @ 0x14..=0x17, _] if binary.bytes()[18] == 183 => {
            at.wrapping_add_signed((i32::from_le_bytes([a, b, c, d]) << 6 >> 4).into())
        }
        [0xe9, a, b, c, d] => (at + 5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        ref other => panic!("{other:x?} is no jump"),
    }
}

/// `linkers` has each one's command and its sets of flags.
fn check(target: &str, emulation: &str, linkers: &[(&str, &[&str])]) {
    let sandbox = Sandbox::new();
    let strip = if target == "aarch64" { "aarch64-linux-gnu-strip" } else { "strip" };
    if !has_tools(&[strip]) {
        return;
    }
    let assemble = format!("clang --target={target}-linux-gnu -c $SRC/symbols/stubs.S");
    sandbox.run(&format!(
        "{assemble} -o dynamic.o; {assemble} -DSTATIC -o static.o; {assemble} -DLIBRARY -o library.o
        ld.lld -shared library.o -o library.so"
    ));
    for (linker, flag_sets) in linkers.iter().filter(|(linker, _)| has_tools(&[linker])) {
        let kinds = ["-shared --hash-style=gnu", "-shared --hash-style=sysv", "-E"];
        let dynamic =
            flag_sets.iter().flat_map(|flags| kinds.map(|kind| format!("{kind} {flags}")));
        let mut links: Vec<_> = dynamic.map(|flags| flags + " dynamic.o library.so").collect();
        links.push("-static static.o".into());
        links.extend(
            (!linker.ends_with("gold")).then(|| "-static -pie --no-dynamic-linker static.o".into()),
        );
        for link in links {
            let command = format!("{linker} -m {emulation} {link} -o full");
            let listing = sandbox.run(&format!("{command}; {strip} full -o bare; llvm-nm full"));
            check_file(&sandbox, &listed_by_nm(&listing.stdout), &command);
        }
    }
}

fn check_file(sandbox: &Sandbox, addresses: &BTreeMap<String, u64>, command: &str) {
    let open = |name| Binary::open(&sandbox.path(name)).unwrap();
    let is_static = command.contains("-static");
    let mut forms = vec![("full", open("full")), ("stripped", open("bare"))];
    // Nothing but its section headers leads to the relocations of such a program, and mold's stubs for
    // ifuncs look like ordinary code.
    if !is_static || (command.contains("-pie") && !command.starts_with("mold")) {
        forms.push(("without sections", without_sections(&sandbox.path("bare"))));
    }
    for (form, binary) in forms {
        let binary = Arc::new(binary);
        let symbols = ModuleSymbols::without_lines(binary.clone(), None);
        let name_at =
            |address| symbols.table.find(ModuleAddress(address)).map(|it| it.name.clone());
        let imports = IMPORTS.iter().filter(|_| !is_static);
        for target in imports.chain(&["picked"]) {
            let via = format!("via_{target}");
            let stub = jump_target(&binary, addresses[&via]);
            let name = match *target {
                "picked" if form != "full" => format!("ifunc_{:x}@plt", addresses["picked"]),
                _ => format!("{target}@plt"),
            };
            // The shortest stub is one jump of six bytes.
            for address in [stub, stub + 5] {
                assert_eq!(name_at(address).as_ref(), Some(&name), "{command}, {form}");
            }
            if !is_static {
                assert_eq!(name_at(addresses[&via]), Some(via), "{command}, {form}");
            }
        }
        let ordinary = addresses.get("not_a_stub").and_then(|&address| name_at(address));
        assert!(ordinary.is_none_or(|name| name == "not_a_stub"), "{command}, {form}");
    }
}

const BINDINGS: &[&str] = &["-z lazy", "-z now"];

#[cfg(target_arch = "x86_64")]
#[test]
fn on_x86() {
    let linkers = [
        ("ld.bfd", &["-z lazy", "-z now", "-z ibtplt", "-z ibtplt -z now"][..]),
        ("ld.gold", BINDINGS),
        ("ld.lld", &["-z lazy", "-z force-ibt", "-z retpolineplt", "-z retpolineplt -z now"]),
        ("mold", BINDINGS),
    ];
    check("x86_64", "elf_x86_64", &linkers);
    check("i386", "elf_i386", &linkers);
}

#[test]
fn on_aarch64() {
    const PROTECTED: &[&str] =
        &["-z lazy", "-z force-bti", "-z pac-plt", "-z force-bti -z pac-plt -z now"];
    let linkers = [
        ("aarch64-linux-gnu-ld.bfd", PROTECTED),
        ("aarch64-linux-gnu-ld.gold", BINDINGS),
        ("ld.lld", PROTECTED),
        ("mold", BINDINGS),
    ];
    check("aarch64", "aarch64linux", &linkers);
}

#[test]
fn the_c_library_has_the_same_names_without_its_section_headers() {
    let path = Sandbox::new().run("gcc -print-file-name=libc.so.6").stdout;
    let path = Path::new(path.trim());
    let [with, without] = [Binary::open(path).unwrap(), without_sections(path)].map(|binary| {
        let symbols = arcprof_symbols::table::read_elf(&binary).into_iter();
        let named = symbols.filter(|it| it.is_export() || it.name.ends_with("@plt"));
        named.map(|it| (it.start, it.name, it.size)).collect::<std::collections::BTreeSet<_>>()
    });
    assert!(with.len() > 1000 && with.iter().any(|(_, name, _)| name == "malloc@plt"));
    assert_eq!(with.symmetric_difference(&without).next(), None);
}
