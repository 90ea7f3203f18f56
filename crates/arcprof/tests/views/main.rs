//! What the views say is true and agrees from view to view, and their remedies work.

mod addresses;
mod cycles;
mod inlining;
mod remedies;
#[path = "../support/mod.rs"]
mod support;
mod wholes;
