//! Device `printf`. The C library does the formatting, as it does in the driver, and holds the text
//! until the host synchronises.

use std::ffi::{CString, c_int};

use super::call::number_in;
use super::executor::Executor;
use crate::base::Fault;

/// The longest string that is read. The rest of one is cut off.
const MAX_STRING_BYTES: u64 = 1 << 20;
/// A conversion loses its options if its width or precision has more digits. The C library would
/// take seconds to pad it.
const MAX_DIGITS: usize = 6;

/// A call's arguments, each at its natural alignment.
struct Arguments {
    next: u64,
    count: u64,
}

impl Executor<'_> {
    pub(super) fn read_string(&mut self, lane: usize, start: u64) -> Result<CString, Fault> {
        let mut bytes = Vec::new();
        for address in start..start.saturating_add(MAX_STRING_BYTES) {
            match self.segment(lane, address, 1, 1)?.read(lane, address, 1) as u8 {
                0 => break,
                byte => bytes.push(byte),
            }
        }
        Ok(CString::new(bytes).unwrap_or_default())
    }

    /// Returns the number of arguments, as CUDA's `printf` does.
    pub(super) fn printf(
        &mut self,
        lane: usize,
        format: u64,
        arguments: u64,
    ) -> Result<u64, Fault> {
        let format = self.read_string(lane, format)?;
        let mut arguments = Arguments { next: arguments, count: 0 };
        let mut text = Vec::new();
        let mut rest = format.as_bytes();
        while let Some((&first, tail)) = rest.split_first() {
            let is_option = |byte: &&u8| first == b'%' && b"-+ #0123456789.*hlzjtL".contains(byte);
            let length = tail.iter().take_while(is_option).count();
            match tail.get(length).filter(|_| first == b'%') {
                Some(&conversion) => {
                    text.extend(self.convert(lane, &tail[..length], conversion, &mut arguments)?);
                    rest = &tail[length + 1..];
                }
                None => {
                    text.push(first);
                    rest = tail;
                }
            }
        }
        let text = CString::new(Vec::from_iter(text.into_iter().filter(|&byte| byte != 0)))
            .unwrap_or_default();
        // SAFETY: the format takes one string, and gets one.
        unsafe { libc::printf(c"%s".as_ptr(), text.as_ptr()) };
        Ok(arguments.count)
    }

    /// Formats one conversion, whose flags, width, precision and size are in `options`.
    fn convert(
        &mut self,
        lane: usize,
        options: &[u8],
        conversion: u8,
        arguments: &mut Arguments,
    ) -> Result<Vec<u8>, Fault> {
        let mut next = |executor: &mut Self, bytes: u32| {
            let address =
                arguments.next.wrapping_add(u64::from(bytes) - 1) & !(u64::from(bytes) - 1);
            arguments.next = address.wrapping_add(bytes.into());
            arguments.count += 1;
            executor.read_bytes(lane, address, bytes as usize, bytes).map(|value| number_in(&value))
        };
        let mut format = vec![b'%'];
        for &option in options.iter().filter(|option| !option.is_ascii_alphabetic()) {
            match option {
                b'*' => format.extend((next(self, 4)? as i32).to_string().bytes()),
                _ => format.push(option),
            }
        }
        if format.split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() > MAX_DIGITS) {
            format.truncate(1);
        }
        let is_long = options.iter().any(|option| b"lzjt".contains(option));
        let size: &[u8] = match options.iter().filter(|&&option| option == b'h').count() {
            _ if !b"diouxX".contains(&conversion) => b"",
            _ if is_long => b"ll",
            shorts => &b"hh"[..shorts.min(2)],
        };
        format.extend(size.iter().chain([&conversion]));
        let format = CString::new(format).unwrap_or_default();

        macro_rules! formatted {
            ($value:expr) => {{
                let value = $value;
                // SAFETY: the format has one conversion, with no `*` and no `$`, and this arm
                // passes the type that it takes. The call writes no more than the buffer's length.
                let print = |buffer: &mut [u8]| unsafe {
                    libc::snprintf(buffer.as_mut_ptr().cast(), buffer.len(), format.as_ptr(), value)
                };
                let mut text =
                    vec![0; print(&mut []).clamp(0, MAX_STRING_BYTES as c_int) as usize + 1];
                print(&mut text);
                text
            }};
        }
        Ok(match conversion {
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' if is_long => formatted!(next(self, 8)?),
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c' => formatted!(next(self, 4)? as c_int),
            b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' => {
                formatted!(f64::from_bits(next(self, 8)?))
            }
            b'p' => formatted!(next(self, 8)? as usize),
            b's' => {
                let string = match next(self, 8)? {
                    0 => c"(null)".to_owned(),
                    address => self.read_string(lane, address)?,
                };
                formatted!(string.as_ptr())
            }
            b'%' => vec![b'%'],
            _ => format.into_bytes(),
        })
    }
}
