//! Replaces each `@file` among the arguments by the words in that file.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};

/// Stops files that name each other.
const MOST_FILES: usize = 2000;

pub fn expand(arguments: &[OsString]) -> Result<Vec<OsString>> {
    let mut pending: Vec<_> = arguments.iter().rev().cloned().collect();
    let (mut words, mut files) = (Vec::new(), 0);
    while let Some(word) = pending.pop() {
        let name = word.to_str().and_then(|word| word.strip_prefix('@'));
        // As in GNU's tools, a word that names no file stands for itself.
        let Some((name, bytes)) = name.and_then(|name| Some((name, std::fs::read(name).ok()?)))
        else {
            words.push(word);
            continue;
        };
        files += 1;
        ensure!(files <= MOST_FILES, "the option file {name} includes itself");
        let inner = shell_words::split(&String::from_utf8_lossy(&bytes).replace('\r', ""))
            .with_context(|| format!("cannot read the options in {name}"))?;
        pending.extend(inner.into_iter().rev().map(OsString::from));
    }
    Ok(words)
}
