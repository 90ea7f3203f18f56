//! An address space: its memory, its mappings, and the breakpoints that we put in it.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

const INT3: u8 = 0xcc;
pub const LONGEST_INSTRUCTION: usize = 15;

/// An executable mapping.
pub struct Region {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub device: String,
    /// 0 if no file is behind it.
    pub inode: u64,
    pub path: PathBuf,
}

impl Region {
    pub fn all_of(tid: Pid) -> Vec<Self> {
        let maps = std::fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
        maps.split(|&byte| byte == b'\n').filter_map(Self::parse).collect()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        text()?.contains('x').then_some(())?;
        let (offset, device, inode) = (hex(text()?)?, text()?.into(), text()?.parse().ok()?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into();
        Some(Self { addresses: hex(start)?..hex(end)?, offset, device, inode, path })
    }

    /// The very file that is mapped, and the path that led to it.
    pub fn open(&self, tid: Pid) -> Option<(PathBuf, File)> {
        let process = Path::new("/proc").join(tid.to_string());
        let sources = [
            self.path.clone(),
            process.join("root").join(self.path.strip_prefix("/").ok()?),
            process.join(format!("map_files/{:x}-{:x}", self.addresses.start, self.addresses.end)),
            process.join("exe"),
        ];
        let is_it =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.ino() == self.inode);
        sources
            .into_iter()
            .filter(is_it)
            .find_map(|path| File::open(&path).ok().map(|file| (path, file)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Loaded {
    pub image: usize,
    pub bias: u64,
}

#[derive(Clone)]
pub struct Breakpoint {
    pub code: [u8; LONGEST_INSTRUCTION],
    pub instruction: Instruction,
    /// A trap of the catalog, and the bias of its module.
    pub trap: Option<(usize, u64)>,
    /// The loader passes here whenever its list of libraries changes.
    pub is_loader: bool,
    /// The program starts here, once its libraries are loaded.
    pub is_start: bool,
}

pub struct Space {
    pub memory: Rc<File>,
    /// The program's entry point. It has run for good, so instructions can be stepped there.
    pub entry: u64,
    pub loaded: Vec<Loaded>,
    pub breakpoints: FxHashMap<u64, Breakpoint>,
}

impl Space {
    pub fn open(tid: Pid) -> io::Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))?;
        let vector = std::fs::read(format!("/proc/{tid}/auxv"))?;
        let words: Vec<u64> =
            vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        let value = |key| {
            words.as_chunks().0.iter().find(|[it, _]| *it == key).map_or(0, |[_, value]| *value)
        };
        let (loaded, breakpoints) = Default::default();
        Ok(Self { memory: memory.into(), entry: value(libc::AT_ENTRY), loaded, breakpoints })
    }

    /// The space of a child that was forked from this one.
    pub fn copy_for(&self, child: Pid) -> io::Result<Self> {
        Ok(Self {
            loaded: self.loaded.clone(),
            breakpoints: self.breakpoints.clone(),
            ..Self::open(child)?
        })
    }

    /// The breakpoint at `address`, or why there can be none.
    pub fn set(&mut self, address: u64) -> Result<&mut Breakpoint, &'static str> {
        const UNWRITABLE: &str = "its code cannot be changed";
        let mut code = [0; LONGEST_INSTRUCTION];
        if !self.breakpoints.contains_key(&address) {
            self.memory.read_at(&mut code, address).or(Err(UNWRITABLE))?;
            for (byte, at) in code.iter_mut().zip(address..) {
                *byte = self.breakpoints.get(&at).map_or(*byte, |other| other.code[0]);
            }
        }
        let entry = self.breakpoints.entry(address);
        let instruction = Decoder::with_ip(64, &code, address, DecoderOptions::NONE).decode();
        let enters_kernel = instruction.mnemonic() == Mnemonic::Syscall
            || instruction.flow_control() == FlowControl::Interrupt;
        if matches!(entry, Entry::Vacant(_)) && (enters_kernel || instruction.is_invalid()) {
            return Err("the instruction there is a system call, a breakpoint or not known");
        }
        // Written even if it is known, since a fork may have copied the memory just before that.
        self.memory.write_all_at(&[INT3], address).or(Err(UNWRITABLE))?;
        Ok(entry.or_insert(Breakpoint {
            code,
            instruction,
            trap: None,
            is_loader: false,
            is_start: false,
        }))
    }

    /// Puts the code back. The list stays, for threads that have hit one and not yet told us.
    pub fn restore(&self) {
        for (&address, breakpoint) in &self.breakpoints {
            let mut now = [0];
            if self.memory.read_exact_at(&mut now, address).is_ok() && now == [INT3] {
                _ = self.memory.write_all_at(&breakpoint.code[..1], address);
            }
        }
    }
}
