//! Splits PTX into tokens.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    Name(&'a str),
    /// A directive or a modifier, without its dot.
    Dotted(&'a str),
    Number(&'a str),
    /// Without its quotes.
    String(&'a str),
    Symbol(&'a str),
    /// A comment or a string that does not end, described.
    Unclosed(&'static str),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(text) | Self::Number(text) | Self::Symbol(text) => {
                write!(f, "found `{:.60}`", text.escape_debug().to_string())
            }
            Self::Dotted(text) => write!(f, "found `.{text:.60}`"),
            Self::String(_) => f.write_str("found a string"),
            Self::Unclosed(what) => write!(f, "found {what} that does not end"),
            Self::End => f.write_str("the text ends"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lexer<'a> {
    pub(crate) rest: &'a str,
    /// The line of the last token.
    pub(crate) line: u32,
}

impl<'a> Lexer<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { rest: text, line: 1 }
    }

    pub(crate) fn next_token(&mut self) -> Token<'a> {
        if !self.skip_blanks() {
            return Token::Unclosed("a comment");
        }
        match *self.rest.as_bytes() {
            [] => Token::End,
            [b'"', ..] => self.string(),
            [b'0'..=b'9', ..] => Token::Number(self.take(self.number_end())),
            [b'.', next, ..] if is_in_word(next) => {
                let mut end = self.word_end(1);
                while self.rest[end..].starts_with("::") {
                    end = self.word_end(end + 2);
                }
                Token::Dotted(&self.take(end)[1..])
            }
            [b'%', next, ..] if is_in_word(next) => Token::Name(self.take(self.word_end(1))),
            [first, ..] if is_in_word(first) => Token::Name(self.take(self.word_end(1))),
            [b'<', b'<', ..] | [b'>', b'>', ..] => Token::Symbol(self.take(2)),
            _ => Token::Symbol(self.take(self.rest.chars().next().map_or(0, char::len_utf8))),
        }
    }

    /// Returns false at a comment that does not end.
    fn skip_blanks(&mut self) -> bool {
        loop {
            let length = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => match self.rest[2..].find("*/") {
                    Some(inside) => inside + 4,
                    None => return false,
                },
                [first, ..] if first.is_ascii_whitespace() => 1,
                _ => return true,
            };
            self.line += self.take(length).bytes().filter(|&byte| byte == b'\n').count() as u32;
        }
    }

    fn string(&mut self) -> Token<'a> {
        let mut bytes = self.rest.bytes().enumerate().skip(1);
        while let Some((index, byte)) = bytes.next() {
            match byte {
                b'"' => return Token::String(&self.take(index + 1)[1..index]),
                b'\\' => _ = bytes.next(),
                b'\n' => break,
                _ => {}
            }
        }
        Token::Unclosed("a string")
    }

    fn number_end(&self) -> usize {
        let bytes = self.rest.as_bytes();
        let mut end = self.word_end(0);
        if bytes.get(end) == Some(&b'.') && bytes[..end].iter().all(u8::is_ascii_digit) {
            end = self.word_end(end + 1);
        }
        let is_decimal = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
        match bytes[end - 1..] {
            [b'e' | b'E', b'+' | b'-', ..] if bytes[..end - 1].iter().all(is_decimal) => {
                self.word_end(end + 1)
            }
            _ => end,
        }
    }

    fn word_end(&self, start: usize) -> usize {
        start + self.rest.bytes().skip(start).take_while(|&byte| is_in_word(byte)).count()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}
