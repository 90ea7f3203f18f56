//! Draws a weighted tree as a flame graph.

use std::io::{self, Write};

use crate::markup::escape;

pub const GREY: &str = "#d5d8dd";
pub const ESTIMATED: &str = "Warning: These stacks are estimated from call counts, as if every call of a function cost the same.";

const ROW: usize = 18;
/// Frames narrower than this share of the whole are left out.
const NARROWEST: f64 = 1e-4;

const STYLE: &str = "text{font:12px system-ui,sans-serif;fill:#1b1e24}.title{font-size:17px;font-weight:600}\
    .warning{fill:#9a4a00}.frame,#search{cursor:pointer}.frame rect{stroke:#fff}\
    .frame:hover rect{stroke:#000}.narrow text{display:none}.match rect{fill:#e879f9}#search{fill:#1d5fd1}";

pub struct Look {
    pub name: String,
    pub figures: String,
    pub fill: String,
}

pub struct Drawing<'a> {
    pub title: String,
    pub notes: Vec<String>,
    pub parents: Vec<Option<usize>>,
    /// Each at least the sum of its children's.
    pub widths: Vec<u64>,
    /// Of a node, or of the frame that holds them all.
    pub look: &'a dyn Fn(Option<usize>) -> Look,
}

struct Placed {
    look: Look,
    depth: usize,
    /// Shares of the whole.
    left: f64,
    width: f64,
}

impl Drawing<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (frames, notes) = (self.place(), &self.notes);
        let depth = frames.iter().map(|frame| frame.depth).max().unwrap_or(0);
        let bottom = (notes.len() + depth + 3) * ROW;
        writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{}">"#,
            bottom + 3 * ROW
        )?;
        writeln!(out, "<title>{}</title><style>{STYLE}</style>", escape(&self.title))?;
        writeln!(out, r##"<rect width="100%" height="100%" fill="#fff"/>"##)?;
        writeln!(out, r#"<text class="title" x="1%" y="24">{}</text>"#, escape(&self.title))?;
        for (row, note) in (0..).zip(notes) {
            let class = if note.contains("Warning: ") { "warning" } else { "note" };
            writeln!(
                out,
                r#"<text class="{class}" x="1%" y="{}">{}</text>"#,
                44 + row * ROW,
                escape(note)
            )?;
        }
        writeln!(out, r#"<text id="search" x="1%" y="{}">Search</text>"#, bottom + 2 * ROW)?;
        writeln!(
            out,
            r#"<text id="status" x="1%" dx="60" y="{}">Click a frame to zoom.</text>"#,
            bottom + 2 * ROW
        )?;
        writeln!(out, r#"<svg x="1%" width="98%">"#)?;
        frames.iter().try_for_each(|frame| write_frame(frame, bottom, out))?;
        writeln!(out, "</svg>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("svg.js"))
    }

    /// Siblings go in order of name, so that two graphs of one program look alike.
    fn place(&self) -> Vec<Placed> {
        let roots = self.parents.iter().zip(&self.widths).filter(|(parent, _)| parent.is_none());
        let whole = roots.map(|(_, &width)| width as f64).sum::<f64>().max(1.0);
        let share = |node: usize| self.widths[node] as f64 / whole;
        // The children of node n are at n + 1, and the roots at 0.
        let mut children = vec![Vec::new(); self.parents.len() + 1];
        for (node, parent) in
            self.parents.iter().enumerate().filter(|&(node, _)| share(node) >= NARROWEST)
        {
            children[parent.map_or(0, |parent| parent + 1)].push(node);
        }
        let mut frames = Vec::new();
        let mut pending =
            vec![(0, Placed { look: (self.look)(None), depth: 0, left: 0.0, width: 1.0 })];
        while let Some((slot, frame)) = pending.pop() {
            let mut looks: Vec<_> =
                children[slot].iter().map(|&node| (node, (self.look)(Some(node)))).collect();
            looks.sort_by(|a, b| a.1.name.cmp(&b.1.name));
            let mut left = frame.left;
            for (node, look) in looks {
                pending.push((
                    node + 1,
                    Placed { look, depth: frame.depth + 1, left, width: share(node) },
                ));
                left += share(node);
            }
            frames.push(frame);
        }
        frames
    }
}

/// Each frame is an `svg` of its own, which clips its text at any window size.
fn write_frame(frame: &Placed, bottom: usize, out: &mut dyn Write) -> io::Result<()> {
    let Look { name, figures, fill } = &frame.look;
    writeln!(
        out,
        r#"<svg class="frame{}" x="{:.4}%" y="{}" width="{:.4}%" height="{ROW}"><title>{name}: {}</title><rect width="100%" height="{ROW}" fill="{fill}"/><text x="4" y="13">{name}</text></svg>"#,
        if frame.width < 0.02 { " narrow" } else { "" },
        frame.left * 100.0,
        bottom - frame.depth * ROW,
        frame.width * 100.0,
        escape(figures),
        name = escape(name),
    )
}
