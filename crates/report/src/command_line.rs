//! Shortens a process's command line, so that what tells it from others stays in view.

use std::borrow::Cow;

use unicode_width::UnicodeWidthStr;

use crate::shorten::keep_front;

/// Drops the folders of paths, and then the end.
pub fn shorten_command_line(line: &str, width: usize) -> Cow<'_, str> {
    if line.width() <= width {
        return line.into();
    }
    let without_folders = |word: &str| match word.find('/').zip(word.rfind('/')) {
        Some((first, last)) if first < last => format!("{}…{}", &word[..first], &word[last..]),
        _ => word.into(),
    };
    let line = Vec::from_iter(line.split(' ').map(without_folders)).join(" ");
    keep_front(&line, width).into_owned().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_go_before_the_end() {
        let line = "cc (process 7) -I/usr/local/include /src/app/main.c -o out/main.o";
        assert_eq!(shorten_command_line(line, 80), line);
        assert_eq!(shorten_command_line(line, 42), "cc (process 7) -I…/include …/main.c -o ou…");
    }
}
