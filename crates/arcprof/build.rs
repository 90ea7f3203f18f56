//! Compiles the runtime, as an object and as a shared library, for the binary to embed.
//!
//! `runtime-src` is a link to the runtime's source, so that `cargo package` takes it along.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

const SOURCE: &str = "runtime-src";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut hasher = DefaultHasher::new();
    hash_folder(Path::new(SOURCE), &mut hasher);
    rustc().arg("-V").output().expect("rustc runs").stdout.hash(&mut hasher);
    let layout = hasher.finish().to_string();

    let object = compile("object", &layout, &out, &["--crate-type=staticlib", "--emit=obj,link"]);
    let shared = compile(
        "shared",
        &layout,
        &out,
        // Its last step runs after its destructor, so it must never be unmapped.
        &[
            "--crate-type=cdylib",
            "-Clink-arg=-Wl,-z,nodelete,--build-id,-soname,libarcprof.so",
            "-Cstrip=debuginfo",
        ],
    );
    for mut compiler in [object, shared] {
        assert!(compiler.wait().expect("rustc runs").success(), "the runtime does not compile");
    }
}

fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
}

/// `RUSTFLAGS` are left out on purpose: the runtime must run on any processor, uninstrumented.
fn compile(artifact: &str, layout: &str, out: &Path, arguments: &[&str]) -> Child {
    let mut command = rustc();
    command
        .arg(Path::new(SOURCE).join("lib.rs"))
        .args(arguments)
        .env("ARCPROF_RUNTIME_LAYOUT", layout);
    command.args(["--edition=2024", "--crate-name=arcprof_runtime", "--cap-lints=allow", "--cfg"]);
    command.arg(format!("artifact=\"{artifact}\"")).arg("--out-dir").arg(out.join(artifact));
    command.args([
        "-Copt-level=s",
        "-Clto=fat",
        "-Ccodegen-units=1",
        "-Cpanic=abort",
        "-Crelocation-model=pic",
    ]);
    command
        .args(["-Cforce-unwind-tables=yes", "--target"])
        .arg(env::var_os("TARGET").expect("cargo sets TARGET"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        command.arg(format!("-Clinker={linker}"));
    }
    command.spawn().expect("rustc starts")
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
