//! An executable, library or debug file, held open so that it outlives its path.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use arcprof_profile::{Module, ModuleAddress, ModuleKind};
use object::read::elf::{Dyn, ElfFile, FileHeader, ProgramHeader};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, elf};

use crate::expansion::largest_expansion;
use crate::{FileOffset, relocatable};

/// Smaller files are copied, which also keeps them whole if they are overwritten in place.
const COPY_LIMIT: u64 = 1 << 20;

/// The functions that `-pg` code calls on entry.
pub const COUNTING_HOOKS: [&str; 3] = ["mcount", "_mcount", "__fentry__"];

type Contents = Box<dyn AsRef<[u8]> + Send + Sync>;

self_cell::self_cell!(
    struct Parsed {
        owner: Contents,
        #[not_covariant]
        dependent: ObjectFile,
    }
);
type ObjectFile<'a> = object::File<'a>;

struct Segment {
    addresses: Range<u64>,
    offset: u64,
    is_code: bool,
}

impl Segment {
    fn end_offset(&self) -> u64 {
        self.offset.saturating_add(self.addresses.end - self.addresses.start)
    }
}

pub struct Binary {
    path: PathBuf,
    root: Option<PathBuf>,
    parsed: Parsed,
    metadata: Option<Metadata>,
    /// Its bytes are the file's own, not a copy.
    is_mapped: bool,
    segments: Vec<Segment>,
    build_id: Vec<u8>,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, path)
    }

    /// Opens `source`, such as a link under `/proc`, as the file that is known as `path`.
    pub fn open_as(source: &Path, path: &Path) -> Result<Self> {
        let read = || -> Result<(Contents, Metadata)> {
            // Checked first, because opening a pipe would block.
            ensure!(source.metadata()?.is_file(), "it is not a file");
            let mut file = File::open(source)?;
            let metadata = file.metadata()?;
            if metadata.len() > COPY_LIMIT {
                // SAFETY: linkers and installers replace files rather than write into them, and
                // `was_overwritten` lets callers avoid the rare file that is changed in place.
                return Ok((Box::new(unsafe { memmap2::Mmap::map(&file)? }), metadata));
            }
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Ok((Box::new(bytes), metadata))
        };
        let (contents, metadata) =
            read().with_context(|| format!("cannot read {}", path.display()))?;
        let relative =
            path.strip_prefix("/").ok().filter(|it| source != path && source.ends_with(it));
        let root = relative.and_then(|it| source.ancestors().nth(it.components().count()));
        Ok(Self { root: root.map(Path::to_owned), ..Self::load(path, contents, Some(metadata))? })
    }

    /// A kernel module is unpacked and linked first.
    fn load(path: &Path, contents: Contents, metadata: Option<Metadata>) -> Result<Self> {
        let stored = (*contents).as_ref();
        let prepare = || -> Result<_> {
            let is_named = relocatable::module_name(path).is_some();
            let unpacked = if is_named { relocatable::unpacked(stored)? } else { None };
            Ok(relocatable::linked(unpacked.as_deref().unwrap_or(stored))?.or(unpacked))
        };
        let prepared = prepare().map_err(|cause| {
            let path = path.display();
            anyhow!("{path} is not a whole kernel module ({cause}); copy or build it again")
        })?;
        if let Some(bytes) = prepared {
            return Self::parse(path, Box::new(bytes), metadata);
        }
        let is_mapped = metadata.as_ref().is_some_and(|file| file.len() > COPY_LIMIT);
        Ok(Self { is_mapped, ..Self::parse(path, contents, metadata)? })
    }

    /// The same in memory of its own, where it stays whole if the file is written over.
    pub fn into_copy(self) -> Result<Self> {
        if !self.is_mapped {
            return Ok(self);
        }
        let copy = Self::parse(&self.path, Box::new(self.bytes().to_vec()), self.metadata.clone())?;
        Ok(Self { root: self.root, ..copy })
    }

    /// A binary that has no file, such as the vDSO.
    pub fn from_bytes(name: &Path, bytes: Vec<u8>) -> Result<Self> {
        Self::load(name, Box::new(bytes), None)
    }

    fn parse(path: &Path, contents: Contents, metadata: Option<Metadata>) -> Result<Self> {
        let not_whole = |cause: &dyn Display| {
            anyhow!(
                "{} is not a whole executable or library ({cause}); copy or build it again",
                path.display()
            )
        };
        let parsed =
            Parsed::try_new(contents, |contents| object::File::parse((**contents).as_ref()))
                .map_err(|cause| not_whole(&cause))?;
        let (segments, build_id) = parsed.with_dependent(|_, object| {
            let segments = object.segments().map(|segment| {
                let (offset, size) = segment.file_range();
                let addresses = segment.address()..segment.address().saturating_add(size);
                Segment { addresses, offset, is_code: segment.permissions().executable() }
            });
            // A kernel module has only sections.
            let is_module = relocatable::is_module(object);
            let loaded =
                object.sections().filter(|it| is_module && (is_code(it) || it.address() > 0));
            let sections = loaded.filter_map(|section| {
                let (start, is_code) = (section.address(), is_code(&section));
                // A debug file has only the headers of code.
                let (offset, _) = section.file_range().or(is_code.then_some((0, 0)))?;
                Some(Segment {
                    addresses: start..start.saturating_add(section.size()),
                    offset,
                    is_code,
                })
            });
            let segments = segments.chain(sections);
            (segments.collect(), object.build_id().ok().flatten().unwrap_or_default().to_vec())
        });
        let binary = Self {
            path: path.to_owned(),
            root: None,
            parsed,
            metadata,
            is_mapped: false,
            segments,
            build_id,
        };
        let is_cut = |it: &Segment| it.is_code && it.end_offset() > binary.bytes().len() as u64;
        if binary.segments.iter().any(is_cut) && binary.has_code() {
            return Err(not_whole(&"its code runs past the end of the file"));
        }
        Ok(binary)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder through which it was reached, if its path is that of another mount namespace.
    pub(crate) fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    pub fn bytes(&self) -> &[u8] {
        (**self.parsed.borrow_owner()).as_ref()
    }

    pub fn with_object<'a, T>(
        &'a self,
        read: impl for<'data> FnOnce(&'a object::File<'data>) -> T,
    ) -> T {
        self.parsed.with_dependent(|_, object| read(object))
    }

    pub fn metadata(&self) -> Option<&Metadata> {
        self.metadata.as_ref()
    }

    /// Empty when it has none.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    pub fn architecture(&self) -> object::Architecture {
        self.with_object(|object| object.architecture())
    }

    pub fn entry(&self) -> ModuleAddress {
        ModuleAddress(self.with_object(|object| object.entry()))
    }

    /// Whether the mapped bytes are no longer the ones that were opened.
    pub fn was_overwritten(&self) -> bool {
        let (Some(opened), Ok(now)) = (&self.metadata, self.path.metadata()) else { return false };
        let same_file = (opened.dev(), opened.ino()) == (now.dev(), now.ino());
        self.is_mapped
            && same_file
            && (opened.len(), opened.modified().ok()) != (now.len(), now.modified().ok())
    }

    /// The span of its executable segments.
    pub fn text(&self) -> Range<ModuleAddress> {
        let code = self
            .segments
            .iter()
            .filter(|segment| segment.is_code)
            .map(|segment| segment.addresses.clone());
        let span = code.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        ModuleAddress(span.start)..ModuleAddress(span.end)
    }

    /// Of all its segments in memory.
    pub fn span(&self) -> Range<u64> {
        self.with_object(|object| {
            let segments =
                object.segments().map(|it| it.address()..it.address().saturating_add(it.size()));
            segments.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
        })
    }

    pub(crate) fn segment_count(&self) -> usize {
        self.segments.len()
    }

    pub fn last_code_segment(&self) -> Option<Range<ModuleAddress>> {
        let code = self.segments.iter().filter(|segment| segment.is_code);
        let Range { start, end } = code.max_by_key(|segment| segment.addresses.end)?.addresses;
        Some(ModuleAddress(start)..ModuleAddress(end))
    }

    /// Whether it lies in one of the system's folders of libraries.
    pub fn is_packaged(&self) -> bool {
        is_in_system_folder(&self.path) || self.path.starts_with("/nix")
    }

    /// False for a debug file, which keeps only the headers of code.
    pub fn has_code(&self) -> bool {
        self.with_object(|object| {
            code_sections(object).any(|section| section.file_range().is_some())
        }) || self.with_object(|object| object.sections().next().is_none())
    }

    /// The lowest address of any section of code.
    pub(crate) fn code_start(&self) -> ModuleAddress {
        let start = self.with_object(|object| code_sections(object).map(|it| it.address()).min());
        ModuleAddress(start.unwrap_or(0))
    }

    /// The link-time address of the start of an executable mapping. A mapping begins on a page
    /// boundary, which may lie in the segment before.
    pub fn address_of_mapping(
        &self,
        FileOffset(start): FileOffset,
        length: u64,
    ) -> Option<ModuleAddress> {
        let overlapping = self.segments.iter().filter(|segment| {
            segment.offset < start.saturating_add(length) && start < segment.end_offset()
        });
        let segment = overlapping.min_by_key(|segment| !segment.is_code)?;
        Some(ModuleAddress(
            segment.addresses.start.wrapping_add(start).wrapping_sub(segment.offset),
        ))
    }

    pub fn offset_of(&self, address: ModuleAddress) -> Option<FileOffset> {
        let segment =
            self.segments.iter().find(|segment| segment.addresses.contains(&address.0))?;
        Some(FileOffset(segment.offset.checked_add(address.0 - segment.addresses.start)?))
    }

    pub fn bytes_at(&self, address: ModuleAddress, length: u64) -> Option<&[u8]> {
        let start = usize::try_from(self.offset_of(address)?.0).ok()?;
        self.bytes().get(start..start.checked_add(usize::try_from(length).ok()?)?)
    }

    /// Takes its symbols in turn, and says when their names dwarf the file. Names may share their
    /// ends, but only damage makes them that long.
    pub fn names_fit(&self) -> impl FnMut(&object::Symbol) -> bool + use<> {
        let mut room = 8 * self.bytes().len();
        move |symbol| {
            room = room.saturating_sub(symbol.name_bytes().map_or(0, <[u8]>::len));
            room > 0
        }
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.with_object(|object| {
            object.section_by_name(name).is_some_and(|section| section.file_range().is_some())
        })
    }

    /// A section's address and its bytes, decompressed. `None` if it is absent, empty or damaged.
    pub fn section(&self, name: &str) -> Option<(u64, Cow<'_, [u8]>)> {
        let (address, range) = self.with_object(|object| {
            let section = object.section_by_name(name)?;
            Some((section.address(), section.compressed_file_range().ok()?))
        })?;
        let stored = range.data(self.bytes()).ok()?;
        (1..=largest_expansion(stored.data)).contains(&stored.uncompressed_size).then_some(())?;
        Some((address, stored.decompress().ok()?))
    }

    /// What its compilers and linker say of themselves.
    pub fn comment(&self) -> String {
        let comment = self.section(".comment").map(|(_, bytes)| bytes).unwrap_or_default();
        String::from_utf8_lossy(&comment).into_owned()
    }

    /// Whether the dynamic loader starts it, so that libraries can be preloaded into it.
    pub fn has_interpreter(&self) -> bool {
        self.segment_of_kind(elf::PT_INTERP).is_some()
    }

    /// The address and size of the first segment of this kind.
    pub(crate) fn segment_of_kind(&self, kind: elf::ProgramType) -> Option<(u64, u64)> {
        fn find<H: FileHeader>(file: &ElfFile<H>, kind: elf::ProgramType) -> Option<(u64, u64)> {
            let order = file.endian();
            let header = file.elf_program_headers().iter().find(|it| it.p_type(order) == kind)?;
            Some((header.p_vaddr(order).into(), header.p_memsz(order).into()))
        }
        self.with_object(|object| match object {
            object::File::Elf32(file) => find(file, kind),
            object::File::Elf64(file) => find(file, kind),
            _ => None,
        })
    }

    /// How many bytes the file has from `address` to the end of its segment.
    pub(crate) fn rest_of_segment(&self, ModuleAddress(address): ModuleAddress) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.addresses.contains(&address))?;
        Some(segment.addresses.end - address)
    }

    /// Some libraries, such as libc, can be run too.
    pub fn is_program(&self) -> bool {
        /// Whether it is marked as a PIE, and whether it has a library's name.
        fn marks<H: FileHeader>(file: &ElfFile<H>) -> Option<(bool, bool)> {
            let (order, mut headers) = (file.endian(), file.elf_program_headers().iter());
            let entries = headers.find_map(|it| it.dynamic(order, file.data()).ok()?)?;
            let find = |tag| entries.iter().find(|entry| entry.d_tag(order) == tag);
            find(elf::DT_STRTAB)?;
            let flags = find(elf::DT_FLAGS_1).map_or(0, |entry| entry.val(order));
            Some((flags & elf::DF_1_PIE.0 != 0, find(elf::DT_SONAME).is_some()))
        }
        let (kind, marks) = self.with_object(|object| match object {
            object::File::Elf32(file) => (object.kind(), marks(file)),
            object::File::Elf64(file) => (object.kind(), marks(file)),
            _ => (object.kind(), None),
        });
        // A debug file has lost its marks.
        let (is_pie, is_library) = marks.unwrap_or_else(|| {
            let name = self.path.file_name().unwrap_or_default().to_string_lossy();
            (false, name.split('.').skip(1).any(|part| part == "so"))
        });
        kind == object::ObjectKind::Executable || is_pie || (self.has_interpreter() && !is_library)
    }

    pub fn is_vmlinux(&self) -> bool {
        // A debug file has only the headers of these.
        let marks = ["__ksymtab", "__param"];
        self.with_object(|object| {
            object.kind() != object::ObjectKind::Relocatable
                && marks.iter().any(|name| object.section_by_name(name).is_some())
        })
    }

    pub fn is_kernel_module(&self) -> bool {
        self.with_object(relocatable::is_module)
    }

    /// Whether it has `-pg` code that calls a hook in another module.
    pub fn imports_counting_hook(&self) -> bool {
        self.with_object(|object| {
            let mut imports = object.dynamic_symbols().filter(|symbol| symbol.is_undefined());
            imports.any(|symbol| symbol.name().is_ok_and(|name| COUNTING_HOOKS.contains(&name)))
        })
    }

    /// Its identity in a profile, before anything is known of its symbols.
    pub fn describe(&self) -> Module {
        let stamp = self.metadata.as_ref().filter(|_| self.build_id.is_empty());
        Module {
            path: self.path.clone(),
            build_id: self.build_id.clone(),
            file_size: stamp.map_or(0, Metadata::len),
            modified_unix_ns: stamp.map_or(0, |file| {
                (file.mtime() as u64)
                    .wrapping_mul(1_000_000_000)
                    .wrapping_add(file.mtime_nsec() as u64)
            }),
            text: self.text(),
            kind: if self.is_program() { ModuleKind::Executable } else { ModuleKind::Library },
            ..Module::default()
        }
    }
}

pub fn is_in_system_folder(path: &Path) -> bool {
    ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].iter().any(|folder| path.starts_with(folder))
}

fn code_sections<'data, 'file>(
    object: &'file object::File<'data>,
) -> impl Iterator<Item = object::Section<'data, 'file>> {
    object.sections().filter(is_code)
}

/// ELF goes by flag and not by kind, since a debug file keeps only the headers of code sections.
pub(crate) fn is_code(section: &object::Section) -> bool {
    match section.flags() {
        object::SectionFlags::Elf { sh_flags, .. } => sh_flags.contains(elf::SHF_EXECINSTR),
        _ => section.kind() == object::SectionKind::Text,
    }
}

/// A build id as people and servers write it.
pub fn hexadecimal(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}
