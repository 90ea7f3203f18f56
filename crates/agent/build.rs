//! Compiles this crate once more, into the block of code that `CODE` holds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The block begins with this, and then its length.
const MAGIC: &[u8] = b"ARCAGENT";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(in_process)");
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=agent.ld");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target = env::var("TARGET").expect("cargo sets TARGET");
    let code = if target.starts_with("x86_64") { compile(&target, &out) } else { Vec::new() };
    std::fs::write(out.join("agent.bin"), code).expect("OUT_DIR is writable");
}

/// `RUSTFLAGS` are left out on purpose: the agent must run on any processor, uninstrumented.
fn compile(target: &str, out: &Path) -> Vec<u8> {
    let library = out.join("agent.so");
    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"));
    rustc.args(["src/lib.rs", "--edition=2024", "--crate-type=cdylib", "--cfg=in_process"]);
    rustc.args(["--cap-lints=allow", "--target", target, "-o"]).arg(&library);
    rustc.args(["-Copt-level=2", "-Clto=fat", "-Ccodegen-units=1", "-Cpanic=abort"]);
    // Few vector registers are saved for it, and a jump table would need landing pads.
    rustc.args(["-Cno-vectorize-loops", "-Cno-vectorize-slp", "-Cjump-tables=no"]);
    rustc.args(["-Cstrip=symbols", "-Clink-args=-nostdlib -Wl,-z,defs,-z,norelro,-T,agent.ld"]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    assert!(rustc.status().expect("rustc runs").success(), "the agent does not build");
    let file = std::fs::read(library).expect("rustc has written it");
    let start = file.windows(MAGIC.len()).position(|it| it == MAGIC).expect("it has its header");
    let length = file[start + MAGIC.len()..].first_chunk().expect("its length follows");
    file[start..][..u64::from_le_bytes(*length) as usize].to_vec()
}
