//! The jumps that lead to a module's trampolines.

use std::ops::Range;

use arcprof_symbols::Binary;

use super::assembler::{CALL, JUMP};
use super::trampolines::{Label, Writer};
use super::windows::{Form, JUMP_SIZE, SHORT_JUMP_SIZE, Windows};
use crate::patch::{HOP, JUMPED_INTO, PLAIN, Patch, Patches, TO_HOP};

pub fn patches(binary: &Binary, windows: &Windows, writer: &Writer) -> Option<Patches> {
    let mut all = Patches::default();
    let mut add = |address: u64, phase, opcode: &[u8], label: Option<Label>| {
        let end = address + opcode.len() as u64 + if label.is_some() { 4 } else { 0 };
        let offset = label.and_then(|label| writer.offset_of(label));
        let target = label.map(|label| match label {
            Label::Original(address) => address,
            _ => writer.assembler.base + u64::from(offset.expect("every label has been written")),
        });
        let distance = target.map(|target| (target.wrapping_sub(end) as u32).to_le_bytes());
        let (mut new, bytes) = ([0; 15], opcode.iter().chain(distance.iter().flatten()));
        new.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        let patch = Patch::new(binary, address, phase, &new[..(end - address) as usize]);
        all.list.push((patch, offset.is_some()));
    };
    let short = |end: u64, target: u64| target.wrapping_sub(end) as u8;
    for &(branch, hop) in windows.retargeted.values() {
        if windows.window_at(branch.from).is_some() {
            continue;
        }
        let end = branch.from + u64::from(branch.length);
        let label = Some(writer.destination(branch.from, branch.to));
        let Some(hop) = hop else {
            add(end - 4, PLAIN, &[], label);
            continue;
        };
        add(hop, HOP, JUMP, label);
        add(end - 1, TO_HOP, &[short(end, hop)], None);
        all.hops.push((hop, branch.from));
    }
    for window in windows.windows.values() {
        let Range { start, end } = window.overwritten();
        let label = Some(Label::Trampoline(start));
        let phase = match window.form {
            _ if window.was_jumped_into => JUMPED_INTO,
            Form::Hop(_) | Form::OverlappingHop(_) => TO_HOP,
            Form::Jump | Form::PrefixedJump(_) | Form::Call => PLAIN,
        };
        match window.form {
            Form::Jump => add(start, phase, JUMP, label),
            Form::PrefixedJump(prefix) => add(start, phase, &[prefix, JUMP[0]], label),
            Form::Hop(hop) | Form::OverlappingHop(hop) => {
                add(hop, HOP, JUMP, label);
                let jump = [0xeb, short(start + SHORT_JUMP_SIZE, hop)];
                add(start, phase, &jump[..(end - start) as usize], None);
                all.hops.push((hop, start));
            }
            // Prefixes that mean nothing fill it, so that it is one instruction.
            Form::Call => {
                let prefixes = vec![0x2e; (end - start - JUMP_SIZE) as usize];
                add(start, phase, &[&prefixes, CALL].concat(), label);
            }
        }
        let copy = |address| Some((address, writer.offset_of(Label::Copy(address))?));
        let inside = (start + 1..window.addresses.end).filter_map(copy);
        all.copies.extend(inside.map(|(address, offset)| {
            (address, Some(offset).filter(|_| window.form != Form::Call))
        }));
    }
    all.hops.sort_unstable();
    Some(all)
}
