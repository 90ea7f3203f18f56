//! Symbols of the Itanium C++ ABI, spelled as GNU's tools spell them.

mod operators;
mod parse_expressions;
mod parse_names;
mod parse_types;
mod parser;
mod print;
mod print_types;
mod tree;

use super::text::marked_as_cut;
use parser::Parser;
use print::{Printer, Stop};
use tree::{Id, Modifier, Node, Tree};

/// How deep a name that is too long may nest its template arguments, on each further try.
const NESTINGS: [usize; 3] = [3, 1, 0];

pub fn demangle(symbol: &str) -> Option<String> {
    let (tree, root, suffix) = [false, true].into_iter().find_map(|has_former_scopes| {
        let mut parser = Parser::new(symbol.strip_prefix("_Z")?, has_former_scopes);
        let root = parser.encoding()?;
        (parser.rest.is_empty() || parser.rest.starts_with('.')).then_some((
            parser.tree,
            root,
            parser.rest,
        ))
    })?;
    let root = coroutine_of(&tree, root).filter(|_| !suffix.is_empty()).unwrap_or(root);
    let mut start = String::new();
    for nesting in [usize::MAX].into_iter().chain(NESTINGS) {
        let mut printer = Printer::new(&tree, nesting);
        match printer.print(root) {
            Ok(()) if nesting == usize::MAX => return Some(printer.text.0 + suffix),
            Ok(()) => return Some(marked_as_cut(&(printer.text.0 + suffix), symbol)),
            Err(Stop::Invalid) => return None,
            Err(Stop::TooLong) => start = printer.text.0,
        }
    }
    Some(marked_as_cut(&(start + "…"), symbol))
}

/// GCC gives the parts of a coroutine one parameter, a pointer to a type `….Frame` that is local to
/// the function as it was written. That says more than the parts' own signature.
fn coroutine_of(tree: &Tree, part: Id) -> Option<Id> {
    let Node::Function { signature, .. } = tree[part] else { return None };
    let Node::Signature { parameters, .. } = tree[signature] else { return None };
    let &[parameter] = tree.items(parameters) else { return None };
    let Node::Modified(frame, Modifier::Pointer) = tree[parameter] else { return None };
    let Node::Local { function, entity } = tree[frame] else { return None };
    let Node::Text(name) = tree[entity] else { return None };
    (name.ends_with(".Frame") || name.ends_with(".frame")).then_some(function)
}
