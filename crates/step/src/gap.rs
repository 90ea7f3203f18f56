//! Code that belongs to the scope and is not counted.

use std::path::PathBuf;

use arcprof_profile::Run;

#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub enum Gap {
    /// A function or module that the user named.
    NeverLoaded(String),
    Ifunc {
        function: String,
        module: String,
    },
    Unreadable(PathBuf),
    PartlyMapped(String),
    Program {
        name: String,
        obstacle: String,
    },
    /// A module that the fast engine could not copy.
    NotCopied {
        module: String,
        cause: String,
    },
    /// A module's functions with restartable sequences.
    Restartable(String),
    V8Builtins(String),
    ChangedGs,
    Generated,
    Vdso,
}

impl Gap {
    pub fn record(&self, run: &mut Run) {
        run.warn(self.warning());
        run.unmeasured.extend(self.unmeasured());
    }

    fn warning(&self) -> String {
        match self {
            Self::NeverLoaded(name) => format!("`{name}` was never loaded, so it was not counted."),
            Self::Ifunc { function, module } => format!(
                "{function} in {module} is an ifunc: only the code that chooses its implementation \
                 was counted. Count the module with --module {module} in place of --function."
            ),
            Self::Unreadable(path) => format!(
                "{} is no readable program or library, so none of it was counted.",
                path.display()
            ),
            Self::PartlyMapped(module) => format!(
                "The program mapped a part of {module} itself; what ran there was not counted."
            ),
            Self::Program { name, obstacle } => {
                format!("The program {name} {obstacle}, so none of it was counted.")
            }
            Self::NotCopied { module, cause } => format!("None of {module} was counted: {cause}."),
            Self::Restartable(module) => format!(
                "The functions of {module} that hold restartable sequences (rseq) were not counted, \
                 since the kernel could not restart a copy of them."
            ),
            Self::V8Builtins(module) => format!(
                "V8's builtins in {module} were not counted, since V8 checks that they are unchanged."
            ),
            Self::ChangedGs => {
                "The program changed the GS register, so the counts are wrong and it may have misbehaved: add --single-step."
                    .into()
            }
            Self::Generated => {
                "The program ran code outside its modules, such as a JIT compiler's \
                output, which was not counted."
                    .into()
            }
            Self::Vdso => {
                "The program ran code in the vDSO, such as clock_gettime, which like the \
                rest of the kernel was not counted."
                    .into()
            }
        }
    }

    /// The vDSO is left out: as with system calls, a change in its use shows in its callers.
    fn unmeasured(&self) -> Option<String> {
        Some(match self {
            Self::NeverLoaded(name) => format!("`{name}`, which was never loaded"),
            Self::Ifunc { function, .. } => format!("the implementation of the ifunc `{function}`"),
            Self::Unreadable(path) => path.display().to_string(),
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
