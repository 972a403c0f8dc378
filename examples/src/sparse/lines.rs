//! Streams the meaningful lines of a text file, whatever its encoding and line breaks.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;

use super::error::{Cause, Error};

const MAX_LINE_BYTES: usize = 1 << 20;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BANNER: &[u8] = b"%%MatrixMarket";

/// A cursor over the lines that are neither blank nor comments.
pub(super) struct Lines {
    input: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    raw: Vec<u8>,
    text: String,
    number: u64,
    /// The byte that ended the current line, unless the end of the file did.
    line_break: Option<u8>,
}

impl Lines {
    /// Opens a file at its Matrix Market banner or, if that comes first, its first line of data.
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let input = BufReader::new(DecodeReaderBytes::new(File::open(path).map_err(Cause::Io)?));
        let mut lines =
            Self { input, raw: Vec::new(), text: String::new(), number: 0, line_break: None };
        while lines.read_raw()? {
            lines.decode();
            if lines.is_banner() || !lines.text().is_empty() {
                return Ok(lines);
            }
        }
        Err(Cause::Empty.into())
    }

    /// Moves to the next line of data. Returns false at the end of the file.
    pub(super) fn advance(&mut self) -> Result<bool, Error> {
        while self.read_raw()? {
            self.decode();
            if !self.is_banner() && !self.text().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The current line without its comment and surrounding space.
    pub(super) fn text(&self) -> &str {
        self.text.trim()
    }

    pub(super) fn is_banner(&self) -> bool {
        let start = self.raw.trim_ascii_start().get(..BANNER.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(BANNER))
    }

    pub(super) fn has_line_break(&self) -> bool {
        self.line_break.is_some()
    }

    /// Splits the current line into exactly `N` fields, which `expected` describes.
    pub(super) fn fields<const N: usize>(
        &self,
        expected: &'static str,
    ) -> Result<[&str; N], Cause> {
        let mut words = self.text.split_whitespace();
        let fields = std::array::from_fn(|_| words.next().unwrap_or_default());
        if fields.contains(&"") || words.next().is_some() {
            return Err(Cause::unexpected(expected, self.text()));
        }
        Ok(fields)
    }

    /// Blames the current line.
    pub(super) fn error(&self, cause: Cause) -> Error {
        cause.on_line(self.number)
    }

    /// Fills `text` from `raw`.
    fn decode(&mut self) {
        // The banner's own percent signs do not start a comment.
        let kept = if self.is_banner() { BANNER.len() } else { 0 };
        let raw = self.raw.trim_ascii_start();
        let comment = raw[kept..].iter().position(|byte| matches!(byte, b'%' | b'#'));
        let end = comment.map_or(raw.len(), |offset| kept + offset);
        self.text.clear();
        self.text.push_str(&String::from_utf8_lossy(&raw[..end]));
    }

    /// Reads up to the next LF, CRLF or CR into `raw`. Returns false at the end of the file.
    fn read_raw(&mut self) -> Result<bool, Error> {
        self.raw.clear();
        self.number += 1;
        if self.line_break.take() == Some(b'\r')
            && self.input.fill_buf().map_err(Cause::Io)?.starts_with(b"\n")
        {
            self.input.consume(1);
        }
        while self.line_break.is_none() {
            let chunk = self.input.fill_buf().map_err(Cause::Io)?;
            if chunk.is_empty() {
                return Ok(!self.raw.is_empty());
            }
            let end = chunk.iter().position(|byte| matches!(byte, b'\n' | b'\r' | b'\0'));
            self.raw.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            self.line_break = end.map(|end| chunk[end]);
            let used = end.map_or(chunk.len(), |end| end + 1);
            self.input.consume(used);

            if self.number == 1 && self.raw.starts_with(GZIP_MAGIC) {
                return Err(Cause::Gzip.into());
            } else if self.line_break == Some(b'\0') {
                return Err(self.error(Cause::Binary));
            } else if self.raw.len() > MAX_LINE_BYTES {
                return Err(self.error(Cause::LongLine(MAX_LINE_BYTES)));
            }
        }
        Ok(true)
    }
}
