//! Readable names for the symbols of C++, Rust and OCaml. They depend on nothing but the symbol.

mod cpp;
mod ocaml;
mod rust;
mod text;

use std::borrow::Cow;

pub(crate) use rust::{is_legacy as is_legacy_rust, with_instance};

/// A name that is not mangled comes back as it is. A clone keeps its suffix, as in `f(int).isra.0`.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    let (mangled, stub) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    let name = match mangled.as_bytes() {
        [b'_', b'R', ..] => rust::demangle(mangled),
        [b'_', b'Z', ..] => rust::demangle(mangled).or_else(|| cpp::demangle(mangled)),
        _ => ocaml::demangle(mangled),
    };
    name.map_or(symbol.into(), |name| (name + stub).into())
}

#[cfg(test)]
mod tests;
