//! OCaml's symbols: `caml`, the module, a separator and the function. The separator is `__` up to
//! OCaml 5.0, and then `.` or `$`.

pub fn demangle(symbol: &str) -> Option<String> {
    let path = symbol.strip_prefix("caml")?;
    path.starts_with(|c: char| c.is_ascii_uppercase()).then_some(())?;
    let is_separator = |at: usize| path[at..].starts_with('.') || escape(&path[at..]).is_none();
    let separator = path.match_indices(['.', '$']).map(|(at, _)| at).find(|&at| is_separator(at));
    // Within a module's name, `__` joins a library to its members.
    let name = match separator {
        Some(at) => format!("{}.{}", path[..at].replace("__", "."), &path[at + 1..]),
        None => path.contains("__").then(|| path.replace("__", "."))?,
    };
    let (mut unescaped, mut rest) = (String::new(), name.as_str());
    while let Some(first) = rest.chars().next() {
        let (character, length) = escape(rest).unwrap_or((first, first.len_utf8()));
        unescaped.push(character);
        rest = &rest[length..];
    }
    Some(unescaped)
}

/// The sign that `$2b` or `$$2b` stands for, and the length of that.
fn escape(text: &str) -> Option<(char, usize)> {
    let digits = text.strip_prefix("$$").or_else(|| text.strip_prefix('$'))?;
    let sign = u8::from_str_radix(digits.get(..2)?, 16).ok()?;
    (sign.is_ascii_punctuation() || sign == b' ')
        .then_some((sign.into(), text.len() - digits.len() + 2))
}
