//! The profiled code: modules, functions and places in them.

use std::borrow::Cow;
use std::ops::Range;
use std::path::PathBuf;

use super::{FileId, FunctionId, ModuleId};

/// An address as the linker assigned it, the same wherever the module is loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleAddress(pub u64);

/// An executable, a shared library or another body of code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    /// Empty when the file has none.
    pub build_id: Vec<u8>,
    /// Tells builds apart where there is no build id; 0 when unknown.
    pub file_size: u64,
    pub modified_unix_ns: u64,
    /// The span of its executable segments. Empty when unknown, which for a module that has a file
    /// means that its addresses are offsets into that file.
    pub text: Range<ModuleAddress>,
    pub kind: ModuleKind,
    pub symbols: SymbolQuality,
}

impl Module {
    /// The path of the kernel itself in a recording, and in perf's.
    pub const KERNEL: &str = "[kernel]";
    pub const KERNEL_OF_PERF: &str = "[kernel.kallsyms]";
    /// The path of all BPF programs.
    pub const BPF: &str = "[bpf]";

    /// Whether it is the kernel's image, rather than one of its modules.
    pub fn is_kernel_image(&self) -> bool {
        self.kind == ModuleKind::Kernel
            && [Self::KERNEL, Self::KERNEL_OF_PERF].contains(&&*self.name())
    }

    pub fn is_bpf(&self) -> bool {
        self.kind == ModuleKind::Kernel && self.name() == Self::BPF
    }

    /// `ext4` for the kernel's module `[ext4]`.
    pub fn kernel_module_name(&self) -> Option<String> {
        (self.kind == ModuleKind::Kernel && !self.is_kernel_image()).then_some(())?;
        Some(self.name().strip_prefix('[')?.strip_suffix(']')?.into())
    }

    /// The file name without its folder.
    pub fn name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or(self.path.as_os_str()).to_string_lossy()
    }

    /// The `text` of a module of which only some link-time addresses are known.
    pub fn span_of(addresses: impl Iterator<Item = u64> + Clone) -> Range<ModuleAddress> {
        let ends = addresses.clone().min().zip(addresses.max());
        let (start, end) = ends.map_or((0, 0), |(first, last)| (first, last.saturating_add(1)));
        ModuleAddress(start)..ModuleAddress(end)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ModuleKind {
    #[default]
    Library,
    Executable,
    Kernel,
    /// arcprof's preloaded runtime.
    Runtime,
    /// Code with no file behind it, such as a JIT compiler's.
    Generated,
}

/// How well a module's addresses could be named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SymbolQuality {
    #[default]
    Missing,
    /// Stripped: only exported functions have names.
    Exports,
    Functions,
    Lines,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub module: Option<ModuleId>,
    /// Demangled, with a clone's suffix.
    pub name: String,
    /// As the symbol table spells it; empty when that is `name`.
    pub mangled: String,
    /// The entry address and size in bytes, without any `.cold` part. Zero when inlined.
    pub start: ModuleAddress,
    pub size: u64,
    pub declared: SourceLine,
    pub kind: FunctionKind,
}

impl Function {
    /// Separates the names of functions that were folded into one address.
    pub const FOLDED_SEPARATOR: &str = " = ";
    /// The names of the functions of [`FunctionKind::CutMarker`] and [`FunctionKind::Unsampled`].
    pub const CUT: &str = "[cut stack]";
    pub const UNSAMPLED: &str = "[not sampled]";
    /// The [`FunctionKind::Counting`] function of a recording.
    pub const COUNTING: &str = "[arcprof counting calls]";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FunctionKind {
    #[default]
    Code,
    Inlined,
    /// Code without a symbol, under a made-up name.
    Unnamed,
    /// The cost of counting calls: `mcount` and its helpers, or our trampolines.
    Counting,
    /// Not code: the root of every stack whose outer frames are missing.
    CutMarker,
    /// Not code: CPU time that a thread used and that no sample stands for.
    Unsampled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Option<FileId>,
    /// From 1; 0 when unknown.
    pub line: u32,
}

/// A place in the machine code. For a caller it lies inside the call instruction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub address: ModuleAddress,
    /// The function that holds the machine code.
    pub frame: Frame,
    /// The functions inlined there, outermost first.
    pub inlined: Vec<Frame>,
}

impl Location {
    /// Every frame, outermost first.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &Frame> {
        std::iter::once(&self.frame).chain(&self.inlined)
    }

    pub fn innermost(&self) -> &Frame {
        self.inlined.last().unwrap_or(&self.frame)
    }
}

/// A function and the line that it has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: FunctionId,
    pub source: SourceLine,
}
