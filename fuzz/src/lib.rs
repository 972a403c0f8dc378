//! What each fuzz target checks. Each function takes any bytes, and panics at a fault.

mod admission;
mod calls;
mod image;
mod matrix_market;
mod ptx;

use gpu_sync::fuzzing;

pub use self::admission::admission;
pub use self::calls::calls;
pub use self::image::image;
pub use self::matrix_market::matrix_market;
pub use self::ptx::ptx;

/// Reads a stall record: a byte that says whether it is complete, and then the record.
pub fn report(bytes: &[u8]) {
    if let [is_complete, record @ ..] = bytes {
        fuzzing::report(record, is_complete % 2 == 1);
    }
}

/// Compares a declaration with an entry's record, and with a foreign kernel's symbol.
///
/// The input is the size of the entry's parameter in two bytes, the length of the declaration, and
/// a byte for each of its parameters. The rest is the record; or the symbol, a space and a name to
/// look for.
pub fn signature(bytes: &[u8]) {
    let [low, high, count, rest @ ..] = bytes else { return };
    let Some((declaration, rest)) = rest.split_at_checked((*count).into()) else { return };
    fuzzing::signature(declaration, rest, u16::from_le_bytes([*low, *high]).into());
    // The time that `cpp_demangle` takes to refuse a symbol doubles with each level of nesting.
    let is_shallow =
        |name: &str| name.len() <= 256 && name.matches(['I', 'J', 'X', 'L']).count() <= 8;
    if let Some((symbol, wanted)) = String::from_utf8_lossy(rest).split_once(' ')
        && is_shallow(symbol)
        && is_shallow(wanted)
    {
        fuzzing::symbol(symbol, wanted, declaration);
    }
}
