//! Call-frame information as rules rather than as values, for any architecture.

use std::cell::OnceCell;
use std::sync::Arc;

use arcprof_symbols::{Binary, DebugSearch};
use gimli::*;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Where a function keeps its caller's value of a register.
pub enum Saved {
    Untouched,
    /// In memory, this far from the frame's address.
    At(i64),
    Unknown,
}

/// A register, what to add to it, and whether the result is where the answer is stored.
type FrameRule = (u16, i64, bool);

pub struct Cfi {
    binary: Arc<Binary>,
    search: DebugSearch,
    eh_frame: OnceCell<Table>,
    debug_frame: OnceCell<Table>,
}

struct Table {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// The first address of each function and the offset of its entry, in order.
    starts: OnceCell<Vec<(u64, usize)>>,
}

impl Cfi {
    pub fn new(binary: Arc<Binary>, search: DebugSearch) -> Self {
        Self { binary, search, eh_frame: OnceCell::new(), debug_frame: OnceCell::new() }
    }

    pub fn frame_address(&self, address: u64) -> Option<FrameRule> {
        self.row(address)?.1
    }

    pub fn saved(&self, address: u64, register: u16) -> Saved {
        match self.row(address).map(|(row, _)| row.register(Register(register))) {
            Some(None | Some(RegisterRule::SameValue)) => Saved::Untouched,
            Some(Some(RegisterRule::Offset(offset))) => Saved::At(offset),
            _ => Saved::Unknown,
        }
    }

    fn row(&self, address: u64) -> Option<(UnwindTableRow<usize>, Option<FrameRule>)> {
        let is_arm = self.binary.architecture() == object::Architecture::Aarch64;
        let vendor = if is_arm { Vendor::AArch64 } else { Vendor::Default };
        let table = self.eh_frame.get_or_init(|| Table::read(&self.binary, ".eh_frame"));
        let mut section = EhFrame::new(&table.bytes, LittleEndian);
        section.set_vendor(vendor);
        table.row(&section, address).or_else(|| {
            let table = self.debug_frame.get_or_init(|| {
                let is_stripped = !self.binary.has_section(".debug_frame");
                let separate = is_stripped.then(|| self.search.find(&self.binary)).flatten();
                Table::read(separate.as_ref().unwrap_or(&self.binary), ".debug_frame")
            });
            let mut section = DebugFrame::new(&table.bytes, LittleEndian);
            section.set_vendor(vendor);
            table.row(&section, address)
        })
    }
}

impl Table {
    fn read(binary: &Binary, name: &str) -> Self {
        let (address, bytes) = binary.section(name).unwrap_or_default();
        Self {
            bytes: bytes.into_owned(),
            bases: BaseAddresses::default().set_eh_frame(address),
            starts: OnceCell::new(),
        }
    }

    fn row<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<(UnwindTableRow<usize>, Option<FrameRule>)> {
        let starts = self.starts.get_or_init(|| {
            let (mut starts, mut entries) = (Vec::new(), section.entries(&self.bases));
            while let Ok(Some(entry)) = entries.next() {
                let CieOrFde::Fde(partial) = entry else { continue };
                starts.extend(
                    partial.parse(S::cie_from_offset).map(|it| (it.initial_address(), it.offset())),
                );
            }
            starts.sort_unstable();
            starts
        });
        let (_, offset) =
            starts[..starts.partition_point(|(start, _)| *start <= address)].last()?;
        let entry =
            section.fde_from_offset(&self.bases, (*offset).into(), S::cie_from_offset).ok()?;
        let row = entry
            .unwind_info_for_address(section, &self.bases, &mut UnwindContext::new(), address)
            .ok()?
            .clone();
        let rule = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Some((register.0, *offset, false)),
            CfaRule::Expression(code) => {
                stored_address(code.get(section).ok()?, entry.cie().encoding())
            }
        };
        Some((row, rule))
    }
}

/// The one expression that compilers use, in functions that realign the stack.
fn stored_address(code: Expression<Slice>, encoding: Encoding) -> Option<FrameRule> {
    match code.operations(encoding).collect::<Result<Vec<_>>>().ok()?[..] {
        [Operation::RegisterOffset { register, offset, .. }, Operation::Deref { .. }] => {
            Some((register.0, offset, true))
        }
        _ => None,
    }
}
