//! Getting text through nvcc unchanged.
//!
//! nvcc reads its list options with an escape syntax of its own, then pastes the values between
//! double quotes into command lines that, on Unix, a shell runs.

use std::path::Path;

use crate::Error;

/// What the shell acts on between double quotes, besides the quote itself.
const SHELL_SPECIAL: &[char] = if cfg!(unix) { &['\\', '$', '`'] } else { &[] };
/// What nvcc acts on in the value of a list option.
const LIST_SPECIAL: &[char] = &['\\', ',', '"'];

/// A path as nvcc's argument. It takes no escapes in file names, so some paths must be refused.
pub(crate) fn path(path: &Path) -> Result<&str, Error> {
    let refuse = |character| Error::UnsupportedPath { path: path.to_owned(), character };
    let text = path.to_str().ok_or_else(|| refuse(char::REPLACEMENT_CHARACTER))?;
    let is_special =
        |character: &char| matches!(character, '"' | '\n') || SHELL_SPECIAL.contains(character);
    match text.chars().find(is_special) {
        Some(character) => Err(refuse(character)),
        None => Ok(text),
    }
}

/// The argument that adds an include folder. It goes straight to the host compiler, which does
/// all the preprocessing, because nvcc's own `-I` garbles an apostrophe.
pub(crate) fn include(folder: &Path) -> Result<String, Error> {
    // On Windows a final backslash would escape the closing quote.
    let folder = path(folder)?.trim_end_matches('\\');
    Ok(format!("-Xcompiler={}", backslash(&format!("-I\"{folder}\""), LIST_SPECIAL)))
}

/// The argument that hands `argument` on to the host compiler. It is refused as a [`path`] is.
pub(crate) fn host_argument(argument: &Path) -> Result<String, Error> {
    Ok(format!("-Xcompiler={}", backslash(&format!("\"{}\"", path(argument)?), LIST_SPECIAL)))
}

/// The argument that defines `NAME` or `NAME=VALUE`.
pub(crate) fn define(definition: &str) -> String {
    format!("-D{}", backslash(&backslash(definition, SHELL_SPECIAL), LIST_SPECIAL))
}

fn backslash(text: &str, special: &[char]) -> String {
    let escape =
        |character| special.contains(&character).then_some('\\').into_iter().chain([character]);
    text.chars().flat_map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_and_quotes_do_not_split_a_value() {
        assert_eq!(define(r#"TEXT="a, b""#), r#"-DTEXT=\"a\, b\""#);
        assert_eq!(include(Path::new("it's a, b")).unwrap(), r#"-Xcompiler=-I\"it's a\, b\""#);
    }

    #[cfg(unix)]
    #[test]
    fn paths_that_the_shell_would_change_are_refused() {
        for special in ['"', '$', '`', '\\', '\n'] {
            let error = path(Path::new(&format!("a{special}b"))).unwrap_err();
            assert!(
                matches!(error, Error::UnsupportedPath { character, .. } if character == special)
            );
        }
    }
}
