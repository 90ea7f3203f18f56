//! One entry of a symbol table.

use arcprof_profile::ModuleAddress;

/// Marks the code that a function consists of a jump to.
pub(super) const BODY_SUFFIX: &str = " [body]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    #[default]
    Global,
    Weak,
    Local,
}

/// In the order in which names for one address are preferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    #[default]
    Function,
    /// A PLT stub, named `name@plt`.
    Stub,
    /// An ifunc, whose address is that of its resolver.
    Indirect,
    /// A symbol without a type, as assembly has.
    Label,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbol {
    /// Mangled, and without a version.
    pub name: String,
    pub start: ModuleAddress,
    /// In bytes. Where a file gives 0, the table extends the symbol as far as it can reach.
    pub size: u64,
    /// The end of its section, which bounds a symbol without a size.
    pub limit: ModuleAddress,
    pub binding: Binding,
    pub kind: SymbolKind,
    /// The same for the local symbols of one source file.
    pub unit: u32,
}

impl Symbol {
    pub fn end(&self) -> ModuleAddress {
        ModuleAddress(self.start.0.saturating_add(self.size))
    }

    pub fn moved(self, shift: u64) -> Self {
        let [start, limit] =
            [self.start, self.limit].map(|it| ModuleAddress(it.0.wrapping_add(shift)));
        Self { start, limit, ..self }
    }

    pub fn is_export(&self) -> bool {
        self.binding != Binding::Local
    }

    pub(crate) fn underscores(&self) -> usize {
        self.name.bytes().take_while(|&byte| byte == b'_').count()
    }

    /// How public a name is; the least is the most.
    pub(crate) fn standing(&self) -> (bool, usize, Binding) {
        (self.binding == Binding::Local, self.underscores(), self.binding)
    }

    /// Of the names for one address, the least is shown.
    pub(super) fn rank(&self) -> impl Ord {
        (self.size == 0, self.kind, self.standing(), self.name.len(), &self.name)
    }

    /// The function's name, if this is a part of it that lies apart, as unlikely code does.
    pub(super) fn part_of(&self) -> Option<&str> {
        if let Some(function) = self.name.strip_suffix(BODY_SUFFIX) {
            return Some(function);
        }
        self.name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit()).strip_suffix(".cold")
    }
}
