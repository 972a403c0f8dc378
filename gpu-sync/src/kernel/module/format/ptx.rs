//! PTX, which the driver takes as a C string.

/// The text without its byte order mark and final NULs, or `None` if it is not PTX.
pub(super) fn text(bytes: &[u8]) -> Option<&[u8]> {
    let text = str::from_utf8(bytes).ok()?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).trim_end_matches('\0');
    // The driver picks the format by the first bytes, and must not take this for a binary one.
    let starts_as_ptx = text.trim_start().starts_with(['.', '/', '#']);
    (starts_as_ptx && text.contains(".version") && !text.contains('\0')).then_some(text.as_bytes())
}
