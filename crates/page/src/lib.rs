//! The one-file report: the files in `web/`, and a profile as JSON.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod calls;
mod data;
mod functions;
mod hot;
mod labels;
mod listings;
mod names;
mod probes;
mod samples;
mod threads;

use std::io::{self, Write};

pub use listings::Code;

use arcprof_formats::Subject;
use arcprof_formats::markup::escape;

/// ES modules, each after those that it imports. Their top-level names are all distinct.
const SCRIPTS: &[&str] = &[
    include_str!("../web/profile.js"),
    include_str!("../web/text.js"),
    include_str!("../web/dom.js"),
    include_str!("../web/address.js"),
    include_str!("../web/state.js"),
    include_str!("../web/search.js"),
    include_str!("../web/selection.js"),
    include_str!("../web/figures.js"),
    include_str!("../web/zoom.js"),
    include_str!("../web/frames.js"),
    include_str!("../web/pruning.js"),
    include_str!("../web/layout.js"),
    include_str!("../web/timed.js"),
    include_str!("../web/tracks.js"),
    include_str!("../web/view.js"),
    include_str!("../web/brush.js"),
    include_str!("../web/colours.js"),
    include_str!("../web/heap.js"),
    include_str!("../web/timeline.js"),
    include_str!("../web/histogram.js"),
    include_str!("../web/probes.js"),
    include_str!("../web/controls.js"),
    include_str!("../web/flame.js"),
    include_str!("../web/graph.js"),
    include_str!("../web/table.js"),
    include_str!("../web/listing.js"),
    include_str!("../web/details.js"),
    include_str!("../web/keys.js"),
    include_str!("../web/main.js"),
];

pub fn write(subject: &Subject, mut code: Code, out: &mut dyn Write) -> io::Result<()> {
    // The template has no text of the user's, so its gaps are found before any is filled.
    for (position, part) in include_str!("../web/page.html").split("@@").enumerate() {
        match (position % 2, part) {
            (1, "title") => out.write_all(escape(&subject.title()).as_bytes())?,
            (1, "style") => write!(out, "<style>{}</style>", include_str!("../web/page.css"))?,
            (1, "scripts") => {
                write!(out, r#"<script id="profile" type="application/json">"#)?;
                serde_json::to_writer(InScript(out), &data::Page::new(subject, &mut code))?;
                write!(out, "</script>\n<script type=\"module\">\n{}</script>", script())?;
            }
            _ => out.write_all(part.as_bytes())?,
        }
    }
    Ok(())
}

/// Joins the modules into one, so that building arcprof needs no JavaScript tools.
fn script() -> String {
    let mut in_import = false;
    let is_kept = |line: &&str| {
        let is_import = in_import || line.starts_with("import ");
        in_import = is_import && !line.ends_with(';');
        !is_import
    };
    let lines = SCRIPTS.iter().flat_map(|script| script.lines()).filter(is_kept);
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
}

/// JSON without `<`, with which a name could end its script element.
struct InScript<'a>(&'a mut dyn Write);

impl Write for InScript<'_> {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        for (position, part) in json.split(|&byte| byte == b'<').enumerate() {
            if position > 0 {
                self.0.write_all(br"\u003c")?;
            }
            self.0.write_all(part)?;
        }
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
