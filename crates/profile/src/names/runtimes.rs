//! The names of languages that join scopes with dots, and of the code that runtimes generate.

use super::spelling::without_suffix;

/// What V8 writes before a function's name, and the signs for its tiers that may follow.
const V8_KINDS: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Builtin:", "BytecodeHandler:"];
const V8_TIERS: [char; 5] = ['*', '~', '^', '+', '\''];
/// The parts into which GCC and Clang split a coroutine, besides the one that starts it.
const COROUTINE_PARTS: [&str; 4] = [".actor", ".destroy", ".resume", ".cleanup"];

/// The ways to write the function in `name` with its scopes, as in `main.worker.run`.
pub(super) fn dotted_paths(name: &str) -> Vec<String> {
    if let Some((function, place)) = v8(name) {
        return vec![function.to_owned(), name[..name.len() - place.len()].to_owned()];
    }
    if let Some(rest) = name.strip_prefix("py::") {
        let function = rest.split(':').next().unwrap_or(rest);
        return vec![
            function.to_owned(),
            function.replace(".<locals>", ""),
            format!("py::{function}"),
        ];
    }
    let written = without_brackets(without_suffix(name));
    let plain = match written
        .split_once(".(")
        .and_then(|(a, rest)| Some((a, rest.split_once(')')?)))
    {
        // Go's `main.(*worker).run`
        Some((package, (receiver, method))) => {
            format!("{package}.{}{method}", receiver.trim_start_matches('*'))
        }
        // Java's `int a.Foo.fib(int)` and `La/Foo;fib(I)I`
        None => {
            let path = written.split('(').next().and_then(|it| it.rsplit(' ').next());
            let path = path.unwrap_or_default();
            match path.strip_prefix('L').and_then(|it| it.split_once(';')) {
                Some((class, method)) => {
                    format!("{}.{}", class.replace('/', "."), method.trim_start_matches([':', '.']))
                }
                None if path.contains('.') => path.replace("::", "."),
                None => return Vec::new(),
            }
        }
    };
    let unstamped = without_ocaml_stamp(&plain).map(str::to_owned);
    [written, plain].into_iter().chain(unstamped).collect()
}

/// The function and what follows it, in `JS:*fib /app.js:3:12`.
fn v8(name: &str) -> Option<(&str, &str)> {
    let rest = V8_KINDS.iter().find_map(|kind| name.strip_prefix(kind))?;
    let rest = rest.trim_start_matches(V8_TIERS);
    // Both may hold spaces.
    let path = [" /", " file:"].iter().filter_map(|start| rest.find(start)).min();
    let last_word = || rest.rfind(' ').filter(|&at| rest[at..].contains(':'));
    Some(rest.split_at(path.or_else(last_word).unwrap_or(rest.len())))
}

/// `main.Map` for Go's `main.Map[go.shape.int]`.
fn without_brackets(name: &str) -> String {
    let mut depth = 0_usize;
    let is_outside = |&c: &char| {
        let outer = depth;
        depth = (depth + usize::from(c == '[')).saturating_sub(usize::from(c == ']'));
        outer == 0 && depth == 0
    };
    name.chars().filter(is_outside).collect()
}

/// `Calc.heavy` for `Calc.heavy_271`.
fn without_ocaml_stamp(path: &str) -> Option<&str> {
    let (function, stamp) = path.rsplit_once('_')?;
    (path.starts_with(char::is_uppercase) && stamp.parse::<u32>().is_ok()).then_some(function)
}

/// What is the same in the names of all the code that V8 generates from one function.
pub fn without_tier(name: &str) -> &str {
    v8(name).map_or(name, |(function, place)| &name[name.len() - function.len() - place.len()..])
}

/// The coroutine that `name` is a part of, unless it is the part that starts it.
pub fn coroutine_of(name: &str) -> Option<&str> {
    let function = without_suffix(name);
    let suffix = &name[function.len()..];
    COROUTINE_PARTS.iter().any(|part| suffix.starts_with(part)).then_some(function)
}
