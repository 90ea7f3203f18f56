//! Compiles the runtime, as an object and as a shared library, for the binary to embed.
//!
//! `runtime-src` and `abi-src` are links to their source, so that `cargo package` takes it along.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

const RUNTIME: &str = "runtime-src";
const ABI: &str = "abi-src";

/// The shared library names no other library and no symbol version, so any loader accepts it,
/// wherever it was built. Its constructor runs first, to hide the recorder's variables, and its
/// last step runs after its destructor, so it must never be unmapped.
const SHARED_LINK: &str =
    "-Wl,-z,initfirst,-z,nodelete,-z,defs,-Bsymbolic,--build-id,-soname,libarcprof.so";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut hasher = DefaultHasher::new();
    for source in [RUNTIME, ABI] {
        println!("cargo::rerun-if-changed={source}");
        hash_folder(Path::new(source), &mut hasher);
    }
    rustc().arg("-V").output().expect("rustc runs").stdout.hash(&mut hasher);
    let layout = hasher.finish().to_string();

    let abi = compiler(ABI, "arcprof_abi", &out).arg("--crate-type=rlib").spawn();
    finish(abi.expect("rustc starts"));
    let runtime = |artifact: &str, arguments: &[&str]| {
        let mut command = compiler(RUNTIME, "arcprof_runtime", &out.join(artifact));
        command.args(arguments).env("ARCPROF_RUNTIME_LAYOUT", &layout);
        command.args(["-Clto=fat", "--cfg", &format!("artifact=\"{artifact}\"")]);
        command.args(["--extern", "arcprof_abi", "-L"]).arg(&out).spawn().expect("rustc starts")
    };
    let object = runtime("object", &["--crate-type=staticlib", "--emit=obj,link"]);
    let link = format!("-Clink-args=-nostdlib {SHARED_LINK}");
    let shared = runtime("shared", &["--crate-type=cdylib", "-Cstrip=debuginfo", &link]);
    finish(object);
    finish(shared);
    merge_sections(&out.join("object"));
}

/// rustc gives each function a section of its own, whose headers add a third to the object.
fn merge_sections(folder: &Path) {
    let sections = [".text", ".rodata", ".data.rel.ro", ".data", ".bss"];
    let rules = sections.map(|name| format!("{name} 0 : {{ *({name}*) }}")).join(" ");
    std::fs::write(folder.join("merge.ld"), format!("SECTIONS {{ {rules} }}"))
        .expect("OUT_DIR is writable");
    let mut linker = Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".into()));
    linker.args(["-r", "-nostdlib", "-Wl,-S,-X,--build-id=none,-T,merge.ld", "arcprof_runtime.o"]);
    finish(
        linker.args(["-o", "arcprof.o"]).current_dir(folder).spawn().expect("the linker starts"),
    );
}

fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
}

fn finish(mut compiler: Child) {
    assert!(compiler.wait().expect("it runs").success(), "the runtime does not build");
}

/// `RUSTFLAGS` are left out on purpose: the runtime must run on any processor, uninstrumented.
fn compiler(source: &str, name: &str, out: &Path) -> Command {
    let target = env::var("TARGET").expect("cargo sets TARGET");
    let mut command = rustc();
    command.arg(Path::new(source).join("lib.rs")).arg("--out-dir").arg(out);
    command.args([
        "--edition=2024",
        "--cap-lints=allow",
        "--crate-name",
        name,
        "--target",
        &target,
    ]);
    command.args(["-Copt-level=s", "-Ccodegen-units=1", "-Cpanic=abort", "-Crelocation-model=pic"]);
    command.arg("-Cforce-unwind-tables=yes");
    if target.starts_with("x86_64") {
        // Every indirect branch must land on `endbr64`, as the runtime's CET mark promises.
        command.args(["-Cllvm-args=-x86-indirect-branch-tracking", "-Cjump-tables=no"]);
    } else {
        // These helpers would need libgcc and a constructor.
        command.arg("-Ctarget-feature=-outline-atomics");
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        command.arg(format!("-Clinker={linker}"));
    }
    command
}

fn hash_folder(folder: &Path, hasher: &mut DefaultHasher) {
    let mut paths: Vec<_> = folder
        .read_dir()
        .expect("the runtime's source")
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    for path in paths {
        match std::fs::read(&path) {
            Ok(source) => source.hash(hasher),
            Err(_) => hash_folder(&path, hasher),
        }
    }
}
