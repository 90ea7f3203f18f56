//! Where a test's programs run: here, or in a throwaway guest.

use super::{available, root};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    Host,
    /// A guest, with more options for `scripts/guest/run.py`, such as `--cpu max`.
    Amd64(&'static str),
    Arm64(&'static str),
}

impl Machine {
    pub const AMD64: Self = Self::Amd64("");
    pub const ARM64: Self = Self::Arm64("");

    /// Says that the test is skipped, unless the machine can be started.
    pub fn is_available(self) -> bool {
        let needs: &[&str] = match self {
            Self::Host => return true,
            Self::Amd64(_) => &["tools/guest/amd64"],
            Self::Arm64(_) => {
                &["tools/guest/arm64", "cross/aarch64-unknown-linux-gnu/debug/arcprof"]
            }
        };
        let is_built = needs.iter().all(|path| root().join("target").join(path).exists());
        available(is_built && cfg!(target_arch = "x86_64"), "the guests that scripts/test prepares")
    }

    /// Those of the two guests that can be started.
    pub fn guests() -> impl Iterator<Item = Self> {
        [Self::AMD64, Self::ARM64].into_iter().filter(|machine| machine.is_available())
    }

    pub(super) fn compilers(self) -> &'static str {
        match self {
            Self::Host | Self::Amd64(_) => "",
            Self::Arm64(_) => {
                r#"gcc() { aarch64-linux-gnu-gcc "$@"; }; g++() { aarch64-linux-gnu-g++ "$@"; }; export GOARCH=arm64; "#
            }
        }
    }

    /// The host's script that runs `script` on this machine.
    pub(super) fn wrap(self, script: &str) -> String {
        let guest = match self {
            Self::Host => return script.to_owned(),
            Self::Amd64(options) => {
                format!("amd64 --arcprof \"$(command -v arcprof)\" {options}")
            }
            Self::Arm64(options) => format!("arm64 {options}"),
        };
        format!("\"$ROOT/scripts/guest/run.py\" {guest} '{}'", script.replace('\'', r"'\''"))
    }
}
