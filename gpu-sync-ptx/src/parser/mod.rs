//! A recursive-descent parser. This file has the steps that all its rules are made of.

mod declaration;
mod expression;
mod statement;

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::lexer::{Lexer, Token};
use crate::{MAX_BYTES, MAX_DEPTH, Module};

impl FromStr for Module {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            let message = format!("the text has more than {} MiB", MAX_BYTES >> 20);
            return Err(Error { line: 1, message });
        }
        let mut lexer = Lexer::new(text);
        Parser { token: lexer.next_token(), lexer, depth: 0 }.module()
    }
}

struct Parser<'a> {
    /// The next token.
    token: Token<'a>,
    /// It stands after `token`.
    lexer: Lexer<'a>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn advance(&mut self) {
        self.token = self.lexer.next_token();
    }

    /// The token after the next.
    fn peek(&self) -> Token<'a> {
        { self.lexer }.next_token()
    }

    fn error(&self, message: String) -> Error {
        Error { line: self.lexer.line, message }
    }

    fn expected(&self, what: &str) -> Error {
        self.error(format!("expected {what}, but {}", self.token))
    }

    /// Takes the next token if `convert` accepts it.
    fn take<T>(&mut self, convert: impl FnOnce(Token<'a>) -> Option<T>) -> Option<T> {
        convert(self.token).inspect(|_| self.advance())
    }

    fn eat(&mut self, token: Token<'_>) -> bool {
        self.take(|next| (next == token).then_some(())).is_some()
    }

    fn eat_symbol(&mut self, symbol: &str) -> bool {
        self.eat(Token::Symbol(symbol))
    }

    fn symbol(&mut self, symbol: &str) -> Result<()> {
        if self.eat_symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn dotted(&mut self) -> Option<&'a str> {
        self.take(|token| if let Token::Dotted(word) = token { Some(word) } else { None })
    }

    fn keyword<T: FromStr>(&mut self) -> Option<T> {
        self.take(|token| if let Token::Dotted(word) = token { word.parse().ok() } else { None })
    }

    fn name(&mut self) -> Result<String> {
        self.take(|token| if let Token::Name(name) = token { Some(name.to_owned()) } else { None })
            .ok_or_else(|| self.expected("a name"))
    }

    fn string(&mut self) -> Result<String> {
        self.take(|token| if let Token::String(text) = token { Some(text.into()) } else { None })
            .ok_or_else(|| self.expected("a string"))
    }

    /// Parses one or more elements, with commas between them.
    fn commas<T>(&mut self, mut element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut elements = vec![element(self)?];
        while self.eat_symbol(",") {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    /// Parses any number of elements, and the symbol that ends them.
    fn commas_until<T>(
        &mut self,
        end: &str,
        element: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if self.eat_symbol(end) {
            return Ok(Vec::new());
        }
        let elements = self.nested(|parser| parser.commas(element))?;
        self.symbol(end).map(|()| elements)
    }

    /// Every rule that can reach itself goes through this, which bounds the stack.
    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.error(format!("the text nests more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        result
    }

    /// The text from the symbol `open` to the `close` that matches it, without those two.
    fn enclosed_text(&mut self, open: &str, close: &str) -> Result<String> {
        let start = self.lexer.rest;
        self.symbol(open)?;
        let mut depth = 1_usize;
        loop {
            match self.token {
                Token::End | Token::Unclosed(_) => return Err(self.expected(&format!("`{close}`"))),
                Token::Symbol(symbol) if symbol == open => depth += 1,
                Token::Symbol(symbol) if symbol == close => depth -= 1,
                _ => {}
            }
            let end = start.len() - self.lexer.rest.len();
            self.advance();
            if depth == 0 {
                return Ok(start[..end - close.len()].to_owned());
            }
        }
    }
}
