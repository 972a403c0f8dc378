//! Reading the Makefile rule in which a compiler lists the files it read.

use std::mem;
use std::path::PathBuf;

/// The prerequisites of `rule`, whose target must hold no colon.
pub(crate) fn parse(rule: &str) -> Vec<PathBuf> {
    let prerequisites = rule.split_once(':').map_or("", |(_target, rest)| rest);
    let mut characters = prerequisites.chars().peekable();
    let mut words = Vec::new();
    let mut word = String::new();
    while let Some(character) = characters.next() {
        match (character, characters.peek()) {
            ('\\', Some(' ' | '\t' | '#')) | ('$', Some('$')) => word.extend(characters.next()),
            ('\\', Some('\r' | '\n')) | (' ' | '\t' | '\r' | '\n', _) => {
                words.push(mem::take(&mut word));
            }
            // Any other backslash separates folders on Windows.
            _ => word.push(character),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).map(PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn continuations_and_escapes_are_undone() {
        let rule = "image : src/a\\ b.cu \\\n    /x/c\\#d.h /x/e#f.h\\\n  /x/$$g:h.h\n";
        let expected = ["src/a b.cu", "/x/c#d.h", "/x/e#f.h", "/x/$g:h.h"];
        assert_eq!(parse(rule), expected.map(PathBuf::from));
    }

    #[test]
    fn windows_paths_keep_their_drives_and_backslashes() {
        let rule = "image: C:\\src\\a.cu \\\r\n C:/Program\\ Files/b.h";
        assert_eq!(parse(rule), [r"C:\src\a.cu", "C:/Program Files/b.h"].map(PathBuf::from));
    }

    #[test]
    fn a_rule_may_be_empty() {
        assert!(parse("").is_empty());
        assert!(parse("image :\n").is_empty());
    }
}
