//! Live probing on x86-64.
//!
//! A site becomes a patch if it can. A process with a site that cannot is traced, and gets a
//! breakpoint there. The other two back ends trace every process.

mod calls;
mod catalog;
mod figures;
mod hit;
mod hits;
mod labelling;
mod machine;
mod output;
mod patch;
mod printer;
mod prober;
mod recording;
mod session;
mod site_table;
mod sites;
mod stacks;
mod uprobe;

pub use recording::Recording;
pub use session::run;
