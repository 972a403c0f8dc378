//! Finds the headers that a source may read. NVRTC does not say which it has.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The text of every header that `source` may include from `folders` or from beside itself, however
/// indirectly. Conditions are ignored, so there may be too many. It gives `None` if a macro names one.
pub(super) fn read_all(
    file: &Path,
    source: &str,
    folders: &[PathBuf],
) -> Option<BTreeMap<PathBuf, Vec<u8>>> {
    let mut found = BTreeMap::new();
    let mut unread = vec![(file.to_owned(), source.to_owned())];
    while let Some((includer, text)) = unread.pop() {
        let beside = includer.parent();
        for name in names_in(&text)? {
            for folder in folders.iter().map(PathBuf::as_path).chain(beside) {
                let path = folder.join(name);
                let Ok(canonical) = path.canonicalize() else { continue };
                if !found.contains_key(&canonical)
                    && let Ok(bytes) = fs::read(&path)
                {
                    unread.push((path, String::from_utf8_lossy(&bytes).into()));
                    found.insert(canonical, bytes);
                }
            }
        }
    }
    Some(found)
}

/// The names in its `#include` lines and `__has_include` tests.
fn names_in(text: &str) -> Option<Vec<&str>> {
    let directives = text.split('#').skip(1).filter_map(|directive| {
        let operand = directive.trim_start_matches([' ', '\t']).strip_prefix("include")?;
        Some(operand.strip_prefix("_next").unwrap_or(operand))
    });
    let tests = text.split("__has_include").skip(1);
    let tests = tests.filter_map(|test| test.trim_start().strip_prefix('('));
    let name =
        |operand| str::trim_start(operand).strip_prefix(['<', '"'])?.split(['>', '"']).next();
    directives.chain(tests).map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_found() {
        let text =
            "#include <a.h>\n  #  include\"b/c.h\" // d\n#if __has_include(<e.h>)\n#define F 1";
        assert_eq!(names_in(text), Some(vec!["a.h", "b/c.h", "e.h"]));
    }

    #[test]
    fn a_header_that_a_macro_names_cannot_be_known() {
        assert_eq!(names_in("#include <a.h>\n#include HEADER"), None);
    }

    #[test]
    fn headers_that_include_each_other_are_read_once() -> std::io::Result<()> {
        let folder = tempfile::tempdir()?;
        fs::create_dir(folder.path().join("inner"))?;
        fs::write(folder.path().join("a.h"), "#include \"inner/b.h\"")?;
        fs::write(folder.path().join("inner/b.h"), "#include \"../a.h\"\n#include <absent.h>")?;
        let found = read_all(Path::new("k.cu"), "#include <a.h>", &[folder.path().into()]);
        assert_eq!(found.map(|found| found.len()), Some(2));
        Ok(())
    }
}
