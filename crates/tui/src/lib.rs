//! The screens of `browse` and `top`.
//!
//! A [`Browser`] holds what is chosen and turns a [`Snapshot`] into a screen. A [`Terminal`] gives
//! it keys, and draws it.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod browser;
mod flame;
mod keys;
mod layout;
mod lines;
mod pager;
mod pages;
mod search;
mod shown;
mod snapshot;
mod table;
mod task;
mod terminal;
#[cfg(test)]
mod tests;
mod tree;

pub use browser::{Browser, Request, Settings};
pub use keys::Tab;
pub use search::Query;
pub use snapshot::Snapshot;
pub use table::live_table;
pub use terminal::{Input, Terminal, browse, is_usable};
