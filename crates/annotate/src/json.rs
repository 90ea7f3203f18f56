//! An annotation for programs.

use serde_json::{Value, json};

use crate::{Annotation, Cost, Instruction, Line, Place};

impl Annotation {
    /// Every line and instruction; a field that is not known is `null`.
    pub fn to_json(&self) -> Value {
        json!({
            "version": 1,
            "function": self.function,
            "module": self.module,
            "samples": self.own.samples,
            "total_samples": self.has_stacks.then_some(self.total.samples),
            "calls": self.calls,
            "warnings": self.warnings,
            "lines": self.lines.iter().map(|line| self.line_json(line)).collect::<Value>(),
            "instructions": self.instructions.iter().map(|it| self.instruction_json(it)).collect::<Value>(),
        })
    }

    fn line_json(&self, line: &Line) -> Value {
        let mut row = self.row_json(Some(&line.place), &line.cost);
        row["text"] = self.text_at(&line.place).into();
        row
    }

    fn instruction_json(&self, instruction: &Instruction) -> Value {
        let mut row = self.row_json(instruction.places.last(), &instruction.cost);
        row["offset"] = instruction.offset.into();
        row["address"] = format!("{:#x}", instruction.address.0).into();
        row["text"] = instruction.text.as_deref().into();
        row["part"] = instruction.part.as_deref().into();
        row
    }

    fn row_json(&self, place: Option<&Place>, cost: &Cost) -> Value {
        let callees = cost.calls.iter().map(|it| json!({"callee": it.callee, "calls": it.count}));
        json!({
            "function": place.and_then(|place| place.inlined.as_deref()).unwrap_or(&self.function),
            "file": place.and_then(|place| place.file.as_deref()),
            "line": place.map(|place| place.line).filter(|&line| line > 0),
            "samples": cost.own.samples,
            "total_samples": self.has_stacks.then_some(cost.total.samples),
            "calls": (!cost.calls.is_empty()).then(|| cost.call_count()),
            "callees": callees.collect::<Value>(),
        })
    }
}
