//! An annotation for programs.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{Annotation, Cost, Instruction, Line, SourceLocation};

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    function: &'a str,
    module: &'a str,
    samples: u64,
    total_samples: Option<u64>,
    calls: Option<u64>,
    warnings: &'a [String],
    lines: Rows<'a, Line>,
    instructions: Rows<'a, Instruction>,
}

/// Each row becomes JSON only while it is written.
struct Rows<'a, T>(&'a [T], &'a dyn Fn(&T) -> Value);

impl<T> Serialize for Rows<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(self.1))
    }
}

impl Annotation {
    /// Every line and instruction; a field that is not known is `null`.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let document = Document {
            version: 1,
            function: &self.function,
            module: &self.module,
            samples: self.own.samples,
            total_samples: self.has_stacks.then_some(self.total.samples),
            calls: self.calls,
            warnings: &self.warnings,
            lines: Rows(&self.lines, &|line| self.line_json(line)),
            instructions: Rows(&self.instructions, &|it| self.instruction_json(it)),
        };
        serde_json::to_writer(&mut *out, &document)?;
        writeln!(out)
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

    fn row_json(&self, place: Option<&SourceLocation>, cost: &Cost) -> Value {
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
