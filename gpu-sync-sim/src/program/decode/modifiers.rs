//! The modifiers of an instruction that its decoder has yet to take.

use gpu_sync_ptx::{Instruction, Modifier, Scope, Semantics, Space, Type};

use super::{Decoded, Undecoded};

pub(crate) struct Modifiers<'a>(Vec<&'a Modifier>);

impl<'a> Modifiers<'a> {
    pub(super) fn of(instruction: &'a Instruction) -> Self {
        Self(instruction.modifiers.iter().collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes the first modifier that `convert` accepts.
    fn take_by<T>(&mut self, convert: impl Fn(&'a Modifier) -> Option<T>) -> Option<T> {
        let found = |(index, &modifier)| Some((index, convert(modifier)?));
        let (index, value) = self.0.iter().enumerate().find_map(found)?;
        self.0.remove(index);
        Some(value)
    }

    /// Takes the first word that `convert` accepts, and that is no type, space, scope or semantics.
    pub(crate) fn take_word<T>(&mut self, convert: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        self.take_by(
            |modifier| if let Modifier::Other(word) = modifier { convert(word) } else { None },
        )
    }

    pub(crate) fn take(&mut self, word: &str) -> bool {
        self.one_of(&[word]).is_some()
    }

    pub(crate) fn one_of(&mut self, words: &[&str]) -> Option<&'a str> {
        self.take_word(|word| words.contains(&word).then_some(word))
    }

    /// As [`Self::one_of`], for a word that the instruction must have.
    pub(crate) fn required(&mut self, words: &[&str]) -> Decoded<&'a str> {
        self.one_of(words).ok_or(Undecoded::Form)
    }

    /// The first type that is left.
    pub(crate) fn peek_type(&self) -> Option<Type> {
        self.0.iter().find_map(|modifier| as_type(modifier))
    }

    pub(crate) fn next_type(&mut self) -> Decoded<Type> {
        self.take_by(as_type).ok_or(Undecoded::Form)
    }

    /// The next type, which must be `allowed`.
    pub(crate) fn type_if(&mut self, allowed: impl Fn(Type) -> bool) -> Decoded<Type> {
        Some(self.next_type()?).filter(|&found| allowed(found)).ok_or(Undecoded::Form)
    }

    pub(super) fn space(&mut self) -> Option<Space> {
        self.take_by(
            |modifier| if let Modifier::Space(space) = modifier { Some(*space) } else { None },
        )
    }

    pub(super) fn scope(&mut self) -> Option<Scope> {
        self.take_by(
            |modifier| if let Modifier::Scope(scope) = modifier { Some(*scope) } else { None },
        )
    }

    pub(super) fn semantics(&mut self) -> Option<Semantics> {
        self.take_by(|modifier| match modifier {
            Modifier::Semantics(semantics) => Some(*semantics),
            _ => None,
        })
    }

    /// The length of the vector, which is 1 for a scalar.
    pub(super) fn vector(&mut self) -> usize {
        let length = |word: &str| {
            word.strip_prefix('v')?.parse().ok().filter(|length| [2, 4, 8].contains(length))
        };
        self.take_word(length).unwrap_or(1)
    }

    /// Drops the hints for caches, which do not change what an access means.
    pub(super) fn drop_cache_hints(&mut self) {
        let is_hint = |word: &str| {
            word.starts_with("L1::")
                || word.starts_with("L2::")
                || ["ca", "cg", "cs", "lu", "cv", "wb", "wt"].contains(&word)
        };
        while self.take_word(|word| is_hint(word).then_some(())).is_some() {}
    }
}

fn as_type(modifier: &Modifier) -> Option<Type> {
    if let Modifier::Type(found) = modifier { Some(*found) } else { None }
}
