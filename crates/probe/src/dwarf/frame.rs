//! A function's frame at one address: its registers, its base, and what its caller passed.

use arcprof_symbols::dwarf::Reader;
use arcprof_symbols::unwind::Saved;
use gimli::*;

use super::Dwarf;
use super::die::{Attribute, Die, has_attribute};
use super::functions::Instance;
use crate::arch::aarch64::ADDRESS_BITS;
use crate::value::expr::{Expr, OPTIMISED_OUT};
use crate::value::storage::Storage;

#[derive(Clone, Copy)]
pub struct Frame<'f, 'a, 'd> {
    pub dwarf: &'f Dwarf<'a, 'd>,
    /// Out of line.
    pub(super) function: Die<'a, 'd>,
    entry: u64,
    pub address: u64,
    /// The frame that the thread is in, if this one only waits for it to return.
    pub(super) callee: Option<&'f Frame<'f, 'a, 'd>>,
}

impl<'f, 'a, 'd> Frame<'f, 'a, 'd> {
    pub fn new(dwarf: &'f Dwarf<'a, 'd>, instance: &Instance<'a, 'd>, address: u64) -> Self {
        let entry = dwarf.module.local_entry(instance.outer_entry);
        Self { dwarf, function: instance.outer, entry, address, callee: None }
    }

    pub fn called_by(&self, caller: &Instance<'a, 'd>, address: u64) -> Frame<'_, 'a, 'd> {
        Frame { callee: Some(self), ..Frame::new(self.dwarf, caller, address) }
    }

    pub fn is_at_entry(&self) -> bool {
        self.address == self.entry && self.callee.is_none()
    }

    pub fn at_entry(&self) -> Self {
        Self { address: self.entry, callee: None, ..*self }
    }

    pub fn register(&self, number: u16) -> Storage {
        let Some(callee) = self.callee else { return Storage::Register(number) };
        let module = self.dwarf.module;
        match module.cfi().saved(callee.address, number) {
            _ if number == module.arch.stack_pointer() => {
                Storage::Value(callee.canonical_address())
            }
            Saved::At(offset) => {
                Storage::Value(callee.canonical_address().plus(offset as u64).load(8))
            }
            Saved::Untouched if module.arch.is_kept_across_calls(number) => callee.register(number),
            _ => Storage::missing(OPTIMISED_OUT),
        }
    }

    /// The stack pointer as it was before the call, which tells one call's frame from another's.
    pub fn canonical_address(&self) -> Expr {
        let module = self.dwarf.module;
        if self.address == self.entry {
            return self
                .register(module.arch.stack_pointer())
                .bits(0, 64)
                .plus(module.arch.frame_offset_at_entry());
        }
        let Some((register, offset, is_indirect)) = module.cfi().frame_address(self.address) else {
            return Expr::missing("there is no unwind information for this address");
        };
        let address = self.register(register).bits(0, 64).plus(offset as u64);
        if is_indirect { address.load(8) } else { address }
    }

    pub fn return_address(&self) -> Expr {
        let module = self.dwarf.module;
        let in_frame = |offset: i64| self.canonical_address().plus(offset as u64).load(8);
        let Some(link) = module.arch.link_register() else { return in_frame(-8) };
        let signed = match module.cfi().saved(self.address, link) {
            _ if self.is_at_entry() => Expr::Register(link),
            Saved::At(offset) => in_frame(offset),
            Saved::Untouched if self.callee.is_none() => Expr::Register(link),
            _ => return Expr::missing("there is no unwind information for this address"),
        };
        signed.bits(0, ADDRESS_BITS)
    }

    /// Whether the frame base is right from the first instruction on, as GCC's is.
    pub fn has_canonical_base(&self) -> bool {
        let code = self.function.own(DW_AT_frame_base).and_then(|base| base.exprloc_value());
        code.is_none_or(|code| *code.0 == [DW_OP_call_frame_cfa.0])
    }

    /// What `value` was at the function's entry, where a probe of its own will note it.
    pub fn entry_value(&self, value: Expr) -> Expr {
        if self.is_at_entry() || matches!(value, Expr::Missing(_)) {
            return value;
        }
        if self.dwarf.module.is_jumped_to(self.entry) {
            return Expr::missing(OPTIMISED_OUT);
        }
        Expr::AtEntry {
            function: self.entry,
            frame: self.canonical_address().into(),
            value: value.into(),
        }
        .folded()
    }

    /// The expression of a location list that applies here.
    ///
    /// GCC gives an empty range to a location that holds only until the next statement at the same
    /// address. At a function's entry that is the one wanted; elsewhere it is better than none.
    pub(super) fn select(
        &self,
        owner: Die<'a, 'd>,
        location: Attribute<'d>,
    ) -> Option<Expression<Reader<'d>>> {
        if let Some(code) = location.exprloc_value() {
            return Some(code);
        }
        let mut list = owner.units.checked(owner.unit.attr_locations(location))??;
        let mut fleeting = None;
        while let Some(mut raw) = owner.units.checked(list.next_raw())? {
            let was_empty = widen_if_empty(&mut raw);
            let Some(entry) = list.convert_raw(raw).ok()? else { continue };
            if (entry.range.begin..entry.range.end).contains(&self.address) {
                if !was_empty || self.is_at_entry() {
                    return Some(entry.data);
                }
                fleeting = Some(entry.data).filter(|_| self.callee.is_none());
            }
        }
        fleeting
    }
}

/// gimli drops empty ranges, so they are made one byte long.
fn widen_if_empty(entry: &mut RawLocListEntry<Reader>) -> bool {
    use RawLocListEntry::*;
    match entry {
        AddressOrOffsetPair { begin, end, .. }
        | OffsetPair { begin, end, .. }
        | StartEnd { begin, end, .. }
            if begin == end =>
        {
            *end = end.wrapping_add(1);
        }
        StartLength { length, .. } | StartxLength { length, .. } if *length == 0 => *length = 1,
        _ => return false,
    }
    true
}

/// The return address of each call that describes `parameter`, with that description.
pub(super) fn calls_passing<'a, 'd>(parameter: Die<'a, 'd>) -> Vec<(u64, Die<'a, 'd>)> {
    let (mut found, mut call) = (Vec::new(), None);
    parameter.unit_root().walk(|die, abbreviation, _| match abbreviation.tag() {
        DW_TAG_call_site | DW_TAG_GNU_call_site => call = Some(die),
        DW_TAG_call_site_parameter | DW_TAG_GNU_call_site_parameter
            if has_attribute(abbreviation, &[DW_AT_call_parameter, DW_AT_abstract_origin]) =>
        {
            let meant = die.link(DW_AT_call_parameter).or(die.link(DW_AT_abstract_origin));
            let call = call.filter(|_| meant.is_some_and(|meant| meant.key() == parameter.key()));
            let after = call
                .and_then(|call| call.address(DW_AT_call_return_pc).or(call.address(DW_AT_low_pc)));
            found.extend(after.filter(|after| *after > 0).map(|after| (after, die)));
        }
        _ => {}
    });
    found
}
