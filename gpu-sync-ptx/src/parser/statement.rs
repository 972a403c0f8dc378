//! The statements of a function's body.

use super::Parser;
use crate::error::Result;
use crate::lexer::Token;
use crate::{Function, Guard, Instruction, Location, Opcode, Operand, Position, Statement};

impl Parser<'_> {
    pub(super) fn block(&mut self) -> Result<Vec<Statement>> {
        self.symbol("{")?;
        let mut statements = Vec::new();
        while !self.eat_symbol("}") {
            match self.token {
                Token::Symbol(";") => self.advance(),
                Token::Dotted(word) if !matches!(word, "loc" | "pragma") => {
                    let linkage = self.keyword();
                    let variables = self.variables(linkage)?.into_iter().map(Box::new);
                    statements.extend(variables.map(Statement::Variable));
                }
                _ => statements.push(self.statement()?),
            }
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.eat(Token::Dotted("loc")) {
            return self.location().map(Statement::Location);
        }
        if self.eat(Token::Dotted("pragma")) {
            return self.commas_until(";", Self::string).map(Statement::Pragma);
        }
        match self.token {
            Token::Symbol("{") => self.nested(Self::block).map(Statement::Block),
            Token::Name(_) if self.peek() == Token::Symbol(":") => self.labelled(),
            Token::Name(_) | Token::Symbol("@") => self.instruction().map(Statement::Instruction),
            _ => Err(self.expected("an instruction or `}`")),
        }
    }

    fn labelled(&mut self) -> Result<Statement> {
        let name = self.name()?;
        self.advance();
        Ok(if self.eat(Token::Dotted("branchtargets")) {
            Statement::BranchTargets(name, self.commas_until(";", Self::name)?)
        } else if self.eat(Token::Dotted("calltargets")) {
            Statement::CallTargets(name, self.commas_until(";", Self::name)?)
        } else if self.eat(Token::Dotted("callprototype")) {
            let prototype = Function { name, ..self.signature(None, false)? };
            self.symbol(";")?;
            Statement::CallPrototype(Box::new(prototype))
        } else {
            Statement::Label(name)
        })
    }

    fn location(&mut self) -> Result<Location> {
        let position = self.position()?;
        if !self.eat_symbol(",") {
            return Ok(Location { position, inlined_at: None });
        }
        self.word("function_name")?;
        let mut label = match self.dotted() {
            Some(section) => format!(".{section}"),
            None => self.name()?,
        };
        label.extend(self.offset()?.map(|offset| format!("+{offset}")));
        self.symbol(",")?;
        self.word("inlined_at")?;
        Ok(Location { position, inlined_at: Some((label, self.position()?)) })
    }

    fn word(&mut self, word: &str) -> Result<()> {
        if self.eat(Token::Name(word)) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position { file: self.count()?, line: self.count()?, column: self.count()? })
    }

    fn instruction(&mut self) -> Result<Instruction> {
        let line = self.lexer.line;
        let guard = match self.eat_symbol("@") {
            true => Some(Guard { is_negated: self.eat_symbol("!"), predicate: self.name()? }),
            false => None,
        };
        let opcode = self.take(|token| match token {
            Token::Name(word) => word.parse::<Opcode>().ok(),
            _ => None,
        });
        let opcode = opcode.ok_or_else(|| self.expected("an opcode"))?;
        let modifiers = std::iter::from_fn(|| self.dotted().map(Into::into)).collect();
        // Only in a call do parentheses make a list, and not an expression.
        let operands = self.commas_until(";", |parser| {
            match opcode == Opcode::Call && parser.eat_symbol("(") {
                true => parser.commas_until(")", Self::operand).map(Operand::List),
                false => parser.operand(),
            }
        })?;
        Ok(Instruction { guard, opcode, modifiers, operands, line })
    }

    fn operand(&mut self) -> Result<Operand> {
        if self.eat_symbol("[") {
            return self.commas_until("]", Self::operand).map(Operand::Address);
        }
        if self.eat_symbol("{") {
            return self.commas_until("}", Self::operand).map(Operand::Vector);
        }
        if self.token == Token::Symbol("!") && matches!(self.peek(), Token::Name(_)) {
            self.advance();
            return self.name().map(Operand::Not);
        }
        if !matches!(self.token, Token::Name(_)) {
            return self.literal().map(Operand::Literal);
        }
        let mut name = self.name()?;
        while let Some(component) = self.dotted() {
            name.extend([".", component]);
        }
        if self.eat_symbol("|") {
            return Ok(Operand::Pair(name, self.name()?));
        }
        Ok(match self.offset()? {
            Some(offset) => Operand::Offset(name, offset),
            None => Operand::Name(name),
        })
    }
}
