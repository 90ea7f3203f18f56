//! Code that belongs to the scope of `step` and is not counted.

use serde::{Deserialize, Serialize};

/// The names are stored in files, as those of a caveat are.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// A function or module that the user named.
    #[error("`{0}` was never loaded, so it was not counted.")]
    NeverLoaded(String),
    #[error(
        "{function} in {module} is an ifunc: only the code that chooses its implementation was counted. Count the module with --module {module} in place of --function."
    )]
    Ifunc { function: String, module: String },
    #[error("{0} is no readable program or library, so none of it was counted.")]
    Unreadable(String),
    #[error("The program mapped a part of {0} itself; what ran there was not counted.")]
    PartlyMapped(String),
    #[error("The program {name} {obstacle}, so none of it was counted.")]
    Program { name: String, obstacle: String },
    /// A module that the fast engine could not copy.
    #[error("None of {module} was counted: {cause}.")]
    NotCopied { module: String, cause: String },
    #[error(
        "The functions of {0} that hold restartable sequences (rseq) were not counted, since the kernel could not restart a copy of them."
    )]
    Restartable(String),
    #[error("V8's builtins in {0} were not counted, since V8 checks that they are unchanged.")]
    V8Builtins(String),
    #[error(
        "The program changed the GS register, so the counts are wrong and it may have misbehaved: add --single-step."
    )]
    ChangedGs,
    #[error(
        "The program ran code outside its modules, such as a JIT compiler's output, which was not counted."
    )]
    Generated,
    #[error(
        "The program ran code in the vDSO, such as clock_gettime, which like the rest of the kernel was not counted."
    )]
    Vdso,
}

impl Gap {
    /// The vDSO is left out: as with system calls, a change in its use shows in its callers.
    pub fn unmeasured(&self) -> Option<String> {
        Some(match self {
            Self::NeverLoaded(name) => format!("`{name}`, which was never loaded"),
            Self::Ifunc { function, .. } => format!("the implementation of the ifunc `{function}`"),
            Self::Unreadable(path) => path.clone(),
            Self::PartlyMapped(module) => format!("a second mapping of {module}"),
            Self::Program { name, .. } => format!("the program {name}"),
            Self::NotCopied { module, .. } => module.clone(),
            Self::Restartable(module) => format!("the rseq functions of {module}"),
            Self::V8Builtins(module) => format!("V8's builtins in {module}"),
            Self::ChangedGs => "what ran after the program changed GS".into(),
            Self::Generated => "generated code".into(),
            Self::Vdso => return None,
        })
    }
}
