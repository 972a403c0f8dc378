//! Words that the host and kernels update atomically.

use std::fmt;

use super::argument::Erased;
use super::{Argument, Element, Kind};
use crate::base::sync::{Arc, Ordering};
use crate::error::{Error, Result};
use crate::primitives::atomic::{Atomic, Counter, DeviceWord, HostWord};
use crate::runtime::deadline::Deadline;
use crate::runtime::memory::{self, Update};
use crate::runtime::stream::Stream;

const ORDER: Ordering = Ordering::SeqCst;

/// Evaluates `$body` with `$type` as the integer that `$element` describes.
macro_rules! with_word_type {
    ($element:expr, $type:ident => $body:expr) => {
        with_word_type!($element, $type => $body; u32, i32, u64, i64)
    };
    ($element:expr, $type:ident => $body:expr; $($word:ty),*) => {
        match $element {
            $(element if element == Element::of::<$word>() => {
                type $type = $word;
                $body
            })*
            element => {
                let reason = format!("its type is {element}, not an integer of 32 or 64 bits");
                Err(Error::Invalid { what: "shared word", reason })
            }
        }
    };
}

pub(super) use with_word_type;

/// `value` as a `T`, if it is in range.
pub(super) fn narrow<T: memory::Word>(value: i128) -> Result<T> {
    let narrowed = T::wrap(value);
    if narrowed.widen() == value {
        return Ok(narrowed);
    }
    let reason = format!("{value} is out of range for {}", Element::of::<T>());
    Err(Error::Invalid { what: "value", reason })
}

/// A way to update a [`Word`]. Each does what the `fetch_` method of that name does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Operation {
    Swap,
    Add,
    Sub,
    Min,
    Max,
    And,
    Or,
    Xor,
}

impl From<Operation> for Update {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Swap => Self::Swap,
            Operation::Add => Self::Add,
            Operation::Sub => Self::Sub,
            Operation::Min => Self::Min,
            Operation::Max => Self::Max,
            Operation::And => Self::And,
            Operation::Or => Self::Or,
            Operation::Xor => Self::Xor,
        }
    }
}

/// What the host can do with one kind of word. A method gives `None` if the kind lacks it.
trait AnyWord: Erased {
    fn load(&self) -> i128;

    #[track_caller]
    fn wait_until(
        &self,
        condition: &mut dyn FnMut(i128) -> bool,
        deadline: Deadline,
    ) -> Result<i128>;

    fn update(&self, _operation: Operation, _value: i128) -> Result<Option<i128>> {
        Ok(None)
    }

    fn compare_exchange(&self, _expected: i128, _value: i128) -> Result<Option<i128>> {
        Ok(None)
    }

    fn add(&self, amount: i128) -> Result<Option<()>> {
        let operation = if amount < 0 { Operation::Sub } else { Operation::Add };
        Ok(self.update(operation, amount.saturating_abs())?.map(drop))
    }
}

macro_rules! any_word {
    ($name:ident { $($writes:item)* }) => {
        impl<T: memory::Word> AnyWord for $name<T> {
            fn load(&self) -> i128 {
                self.load(ORDER).widen()
            }

            #[track_caller]
            fn wait_until(
                &self,
                condition: &mut dyn FnMut(i128) -> bool,
                deadline: Deadline,
            ) -> Result<i128> {
                self.wait_until(|value| condition(value.widen()), deadline).map(T::widen)
            }

            $($writes)*
        }
    };
}

any_word!(DeviceWord {});

any_word!(Counter {
    fn add(&self, amount: i128) -> Result<Option<()>> {
        let apply = if amount < 0 { Self::sub } else { Self::add };
        apply(self, narrow(amount.saturating_abs())?, ORDER);
        Ok(Some(()))
    }
});

any_word!(HostWord {
    fn update(&self, operation: Operation, value: i128) -> Result<Option<i128>> {
        Ok(Some(self.update(operation.into(), narrow(value)?, ORDER).widen()))
    }

    fn compare_exchange(&self, expected: i128, value: i128) -> Result<Option<i128>> {
        let (Ok(old) | Err(old)) = self.compare_exchange(narrow(expected)?, narrow(value)?, ORDER);
        Ok(Some(old.widen()))
    }
});

any_word!(Atomic {
    fn update(&self, operation: Operation, value: i128) -> Result<Option<i128>> {
        Ok(Some(self.update(operation.into(), narrow(value)?, ORDER)?.widen()))
    }

    fn compare_exchange(&self, expected: i128, value: i128) -> Result<Option<i128>> {
        let (Ok(old) | Err(old)) = self.compare_exchange(narrow(expected)?, narrow(value)?, ORDER)?;
        Ok(Some(old.widen()))
    }
});

/// A [`HostWord`], a [`DeviceWord`], a [`Counter`] or an [`Atomic`]. Every operation is sequentially
/// consistent. A reference converts to an [`Argument`], and clones are handles to the same word.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::untyped::{Element, Kernel, Kind, Operation, Word};
/// use gpu_sync::{Blocks, Deadline};
///
/// let blocks = Word::new(&stream, Kind::Counter, Element::of::<u64>(), 0)?;
/// let kernel = Kernel::find(kernels.scale.module(), "count_blocks")?;
/// let plan = kernel.plan(&stream, Blocks::new(3).threads(32))?;
/// // SAFETY: the kernel touches only its argument.
/// unsafe { plan.call(&[(&blocks).into()]) }?.launch()?;
/// blocks.add(10)?;
/// assert_eq!(blocks.wait_until(|count| count >= 13, Deadline::default())?, 13);
/// assert!(blocks.update(Operation::Swap, 0).is_err()); // A counter can only be added to.
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
pub struct Word {
    kind: Kind,
    element: Element,
    word: Arc<dyn AnyWord>,
}

impl Word {
    /// Makes a word of that `kind`, which starts at `value`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if `kind` is no word's, if `element` is not an integer of 32 or 64 bits, or
    /// if `value` is out of its range.
    pub fn new(stream: &Stream, kind: Kind, element: Element, value: i128) -> Result<Self> {
        let word = with_word_type!(element, T => Self::make::<T>(stream, kind, narrow(value)?))?;
        Ok(Self { kind, element, word })
    }

    fn make<T: memory::Word>(stream: &Stream, kind: Kind, value: T) -> Result<Arc<dyn AnyWord>> {
        let gpu = stream.gpu();
        Ok(match kind {
            Kind::HostWord => Arc::new(gpu.host_word(value)?),
            Kind::DeviceWord => Arc::new(gpu.device_word(value)?),
            Kind::Counter => Arc::new(gpu.counter(value)?),
            Kind::Atomic => Arc::new(stream.atomic(value)?),
            _ => {
                let reason = format!("{kind:?} is not a kind of word");
                return Err(Error::Invalid { what: "shared word", reason });
            }
        })
    }

    /// The parameter that it suits.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The type of its value.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Its value.
    pub fn load(&self) -> i128 {
        self.word.load()
    }

    /// Waits until its value meets `condition`, and returns that value.
    ///
    /// # Errors
    ///
    /// As for [`Atomic::wait_until`].
    #[track_caller]
    pub fn wait_until(
        &self,
        mut condition: impl FnMut(i128) -> bool,
        deadline: impl Into<Deadline>,
    ) -> Result<i128> {
        self.word.wait_until(&mut condition, deadline.into())
    }

    /// Updates a `HostWord` or an `Atomic`, and returns the old value.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for any other kind, or a value that is out of range. Otherwise as for
    /// [`Atomic::store`].
    pub fn update(&self, operation: Operation, value: i128) -> Result<i128> {
        self.word.update(operation, value)?.ok_or_else(|| self.lacks_it())
    }

    /// Stores `value` if the word is `expected`, and returns the old value either way.
    ///
    /// # Errors
    ///
    /// As for [`update`](Self::update).
    pub fn compare_exchange(&self, expected: i128, value: i128) -> Result<i128> {
        self.word.compare_exchange(expected, value)?.ok_or_else(|| self.lacks_it())
    }

    /// Adds `amount`, which may be negative. The sum wraps.
    ///
    /// # Errors
    ///
    /// As for [`update`](Self::update), but a `Counter` has this too.
    pub fn add(&self, amount: i128) -> Result<()> {
        self.word.add(amount)?.ok_or_else(|| self.lacks_it())
    }

    fn lacks_it(&self) -> Error {
        let reason = match self.kind {
            Kind::Counter => "the host can only add to a `Counter`",
            _ => "only kernels write a `DeviceWord`",
        };
        Error::Invalid { what: "update", reason: reason.into() }
    }
}

impl<'a> From<&'a Word> for Argument<'a> {
    fn from(word: &'a Word) -> Self {
        Self::primitive(word.kind, word.element, &*word.word)
    }
}

impl fmt::Debug for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Word").field(&self.kind).field(&self.load()).finish()
    }
}
