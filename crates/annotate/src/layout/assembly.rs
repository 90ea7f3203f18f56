//! The assembly view.

use arcprof_profile::text::file_name;

use super::regions::choose;
use super::source::without;
use super::{Page, RowKind, View, brief, callees, untabbed};
use crate::code::signed_hexadecimal;
use crate::{Cost, Instruction, SourceLocation};

/// The room for an instruction before its line is named.
const INSTRUCTION_WIDTH: usize = 34;

impl Page<'_> {
    pub(super) fn assembly(&mut self) {
        let annotation = self.annotation;
        let follows = |a: &Instruction, b: &Instruction| {
            a.part == b.part && (b.size == 0 || a.offset.wrapping_add(a.size.into()) == b.offset)
        };
        let runs: Vec<_> = annotation.instructions.chunk_by(follows).collect();
        let costs: Vec<_> =
            runs.iter().map(|run| run.iter().map(|it| Some(&it.cost)).collect()).collect();

        let offsets = annotation.instructions.iter().map(|it| signed_hexadecimal(it.offset).len());
        let width = offsets.fold(6, usize::max);
        self.heading(&format!("{:>width$}   Instruction", "Offset"));
        let (mut folded, mut own) = (annotation.instructions.len(), annotation.own);
        for region in choose(annotation, &costs, self.layout.whole) {
            let instructions = &runs[region.run][region.rows];
            let [first, last] =
                [0, instructions.len() - 1].map(|at| signed_hexadecimal(instructions[at].offset));
            let part = instructions[0]
                .part
                .as_ref()
                .map(|part| format!(", {}", brief(part)))
                .unwrap_or_default();
            self.region(region.own, &format!("{first} to {last}{part}"));
            let mut previous = None;
            for instruction in instructions {
                let place = instruction.places.last();
                self.instruction_row(instruction, place.filter(|_| place != previous), width);
                previous = place;
            }
            folded -= instructions.len();
            own = without(own, region.own);
        }
        self.fold(folded, "instruction", own);
    }

    /// `new_place` is its line, unless that is the line of the instruction above.
    fn instruction_row(
        &mut self,
        instruction: &Instruction,
        new_place: Option<&SourceLocation>,
        width: usize,
    ) {
        let mut text = instruction.text.clone().unwrap_or_else(|| "?".into());
        if !matches!(&instruction.cost.calls[..], [only] if text.contains(&only.callee)) {
            text += &callees(&instruction.cost);
        }
        match (new_place, self.layout.view) {
            (Some(place), View::Both) => {
                let source =
                    untabbed(self.annotation.text_at(place).unwrap_or_default().trim_start());
                self.push_cost(
                    RowKind::Interleaved,
                    &Cost::default(),
                    &format!("{}  {source}", label(place)),
                );
            }
            (Some(place), _) => text = format!("{text:INSTRUCTION_WIDTH$}  ; {}", label(place)),
            (None, _) => {}
        }
        let (offset, mark) =
            (signed_hexadecimal(instruction.offset), if instruction.is_target { '>' } else { ' ' });
        self.push_cost(
            RowKind::Instruction,
            &instruction.cost,
            &format!("{offset:>width$} {mark} {text}"),
        );
    }
}

/// `util.h:12 leaf [inlined]`
fn label(place: &SourceLocation) -> String {
    let line = match (&place.file, place.line) {
        (Some(file), 1..) => format!("{}:{}", file_name(file), place.line),
        _ => "(no line)".to_owned(),
    };
    match &place.inlined {
        Some(name) => format!("{line} {} [inlined]", brief(name)),
        None => line,
    }
}
