//! The module's header, and the declarations of functions and variables.

use super::Parser;
use crate::error::Result;
use crate::lexer::Token;
use crate::{Directive, Function, Initializer, Item, Linkage, Module, Variable};

impl Parser<'_> {
    pub(super) fn module(&mut self) -> Result<Module> {
        self.directive("version")?;
        let version = self.take(|token| {
            let Token::Number(text) = token else { return None };
            let (major, minor) = text.split_once('.')?;
            major.parse().ok().zip(minor.parse().ok())
        });
        let version = version.ok_or_else(|| self.expected("a version such as `8.0`"))?;
        self.directive("target")?;
        let target = self.commas(Self::name)?;
        let address_size =
            self.eat(Token::Dotted("address_size")).then(|| self.count()).transpose()?;
        let mut items = Vec::new();
        while self.token != Token::End {
            self.item(&mut items)?;
        }
        Ok(Module { version, target, address_size, items })
    }

    fn directive(&mut self, name: &str) -> Result<()> {
        if self.eat(Token::Dotted(name)) {
            Ok(())
        } else {
            Err(self.expected(&format!("`.{name}`")))
        }
    }

    fn item(&mut self, items: &mut Vec<Item>) -> Result<()> {
        if self.eat(Token::Dotted("file")) {
            items.push(Item::File(self.count()?, self.string()?));
            // Its time of change and its size.
            while self.eat_symbol(",") {
                self.count::<u64>()?;
            }
        } else if self.eat(Token::Dotted("section")) {
            let name = self.dotted().ok_or_else(|| self.expected("a section's name"))?;
            items.push(Item::Section(name.into(), self.enclosed_text("{", "}")?));
        } else if self.eat(Token::Dotted("alias")) {
            let alias = self.name()?;
            self.symbol(",")?;
            items.push(Item::Alias(alias, self.name()?));
            self.symbol(";")?;
        } else if self.eat(Token::Dotted("pragma")) {
            items.push(Item::Pragma(self.commas_until(";", Self::string)?));
        } else {
            let linkage = self.keyword();
            if let Token::Dotted(kind @ ("entry" | "func")) = self.token {
                self.advance();
                let mut function = self.signature(linkage, kind == "entry")?;
                function.body = (!self.eat_symbol(";")).then(|| self.block()).transpose()?;
                items.push(Item::Function(function));
            } else {
                items.extend(self.variables(linkage)?.into_iter().map(Item::Variable));
            }
        }
        Ok(())
    }

    /// A function, from its results to just before its body.
    pub(super) fn signature(
        &mut self,
        linkage: Option<Linkage>,
        is_kernel: bool,
    ) -> Result<Function> {
        let results = self.parameters()?;
        let name = self.name()?;
        let parameters = self.parameters()?;
        let mut directives = Vec::new();
        while let Some(name) = self.dotted() {
            directives.push(match self.token {
                _ if name == "pragma" => Directive::Pragma(self.commas_until(";", Self::string)?),
                Token::Number(_) => Directive::Numbers(name.into(), self.commas(Self::count)?),
                _ => Directive::Numbers(name.into(), Vec::new()),
            });
        }
        Ok(Function { linkage, is_kernel, name, results, parameters, directives, body: None })
    }

    fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.eat_symbol("(") {
            return Ok(Vec::new());
        }
        self.commas_until(")", |parser| {
            let qualifiers = parser.qualifiers(None)?;
            parser.declarator(qualifiers)
        })
    }

    /// A declaration of one or more variables, with its semicolon.
    pub(super) fn variables(&mut self, linkage: Option<Linkage>) -> Result<Vec<Variable>> {
        let mut qualifiers = self.qualifiers(linkage)?;
        // Only the first variable gets this text, or memory would not be linear in the input.
        let attribute = qualifiers.attribute.take();
        let mut variables = self.commas(|parser| parser.declarator(qualifiers.clone()))?;
        if attribute.is_some() && variables.len() > 1 {
            return Err(self.error("a declaration with an attribute has one variable".into()));
        }
        variables[0].attribute = attribute;
        self.symbol(";").map(|()| variables)
    }

    /// What comes before a variable's name, as a variable with none.
    fn qualifiers(&mut self, linkage: Option<Linkage>) -> Result<Variable> {
        let line = self.lexer.line;
        let space = self.keyword().ok_or_else(|| self.expected("a state space"))?;
        let mut attribute = None;
        let mut alignment = None;
        let mut vector = None;
        let mut element = None;
        let mut pointee = None;
        while let Token::Dotted(word) = self.token {
            if let Some(found) = self.keyword() {
                element = Some(found);
            } else if self.eat(Token::Dotted("align")) {
                alignment = Some(self.alignment()?);
            } else if self.eat(Token::Dotted("attribute")) {
                attribute = Some(self.enclosed_text("(", ")")?);
            } else if self.eat(Token::Dotted("ptr")) {
                let space = self.keyword();
                let is_aligned = self.eat(Token::Dotted("align"));
                pointee = Some((space, is_aligned.then(|| self.alignment()).transpose()?));
            } else {
                let length = word.strip_prefix('v').and_then(|digits| digits.parse().ok());
                vector = Some(self.take(|_| length).ok_or_else(|| self.expected("a type"))?);
            }
        }
        Ok(Variable {
            linkage,
            space,
            attribute,
            alignment,
            vector,
            element: element.ok_or_else(|| self.expected("a type"))?,
            pointee,
            name: String::new(),
            count: None,
            dimensions: Vec::new(),
            initializer: None,
            line,
        })
    }

    fn alignment(&mut self) -> Result<u32> {
        let bytes: u32 = self.count()?;
        let is_valid = bytes.is_power_of_two();
        is_valid.then_some(bytes).ok_or_else(|| self.error(format!("{bytes} is no alignment")))
    }

    fn declarator(&mut self, mut variable: Variable) -> Result<Variable> {
        variable.name = self.name()?;
        if self.eat_symbol("<") {
            variable.count = Some(self.count()?);
            self.symbol(">")?;
        }
        while self.eat_symbol("[") {
            let has_length = self.token != Token::Symbol("]");
            variable.dimensions.push(has_length.then(|| self.count()).transpose()?);
            self.symbol("]")?;
        }
        variable.initializer = self.eat_symbol("=").then(|| self.initializer()).transpose()?;
        Ok(variable)
    }

    fn initializer(&mut self) -> Result<Initializer> {
        match self.token {
            Token::Symbol("{") => {
                self.advance();
                self.commas_until("}", Self::initializer).map(Initializer::List)
            }
            Token::Number(_) if self.peek() == Token::Symbol("(") => {
                let mask = self.count()?;
                self.advance();
                let address = self.initial_address(Some(mask))?;
                self.symbol(")").map(|()| address)
            }
            Token::Name(_) => self.initial_address(None),
            _ => self.literal().map(Initializer::Literal),
        }
    }

    fn initial_address(&mut self, mask: Option<u64>) -> Result<Initializer> {
        let mut name = self.name()?;
        let is_generic = name == "generic" && self.eat_symbol("(");
        if is_generic {
            name = self.name()?;
            self.symbol(")")?;
        }
        Ok(Initializer::Address { name, offset: self.offset()?.unwrap_or(0), is_generic, mask })
    }
}
