//! Converts between nvcc's mangled names and the host compiler's. Only the host compiler marks
//! internal linkage, with an `L`.

/// nvcc's symbol for the function that the host compiler calls `symbol`.
pub(super) fn device_function(symbol: &str) -> String {
    let name = symbol.strip_prefix("_ZN").map(skip_namespaces).or(symbol.strip_prefix("_Z"));
    match name.and_then(|name| name.strip_prefix('L')) {
        Some(rest) => [&symbol[..symbol.len() - rest.len() - 1], rest].concat(),
        None => symbol.to_owned(),
    }
}

/// The host compiler's symbol for a `static` or `const` variable outside any namespace.
pub(super) fn internal_variable(name: &str) -> String {
    format!("_ZL{}{name}", name.len())
}

/// Skips leading identifiers, each of which is mangled as its length and then its text.
fn skip_namespaces(mut text: &str) -> &str {
    let skip = |text: &'_ str| {
        let digits = text.find(|character: char| !character.is_ascii_digit())?;
        digits.checked_add(text[..digits].parse().ok()?)
    };
    while let Some(rest) = skip(text).and_then(|length| text.get(length..)) {
        text = rest;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mark_of_internal_linkage_is_dropped() {
        assert_eq!(device_function("_ZL6hiddenPi"), "_Z6hiddenPi");
        assert_eq!(device_function("_ZN3ops2L2L5innerEPi"), "_ZN3ops2L25innerEPi");
        for same in ["Launch", "_Z4LoadILi3EEvv", "_ZN3ops5scaleIfLi4EEEvPT_", "_ZN99a"] {
            assert_eq!(device_function(same), same);
        }
    }
}
