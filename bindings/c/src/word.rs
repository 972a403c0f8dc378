//! Words that the host shares with running kernels.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use gpu_sync::untyped::{Class, Element, Kind, Mapped, Operation, Word};
use strum::FromRepr;

use crate::argument::gpu_sync_element;
use crate::boundary::{self, create, give, guard};
use crate::report::gpu_sync_status;
use crate::resource::gpu_sync_resource;
use crate::stream::gpu_sync_stream;
use crate::time::gpu_sync_deadline;

/// The kinds of shared word. Each is an integer of 32 or 64 bits, and the host's operations on it
/// are sequentially consistent. A signed word's value is passed as its `int64_t`, cast to
/// `uint64_t`.
#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_word_kind {
    /// A `HostWord<T>`, which only the host writes.
    HostWord = 0,
    /// A `DeviceWord<T>`, which only kernels write.
    DeviceWord = 1,
    /// A `Counter<T>`, which both add to.
    Counter = 2,
    /// An `Atomic<T>`, on which both have every operation.
    Atomic = 3,
}

#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_operation {
    Swap = 0,
    Add = 1,
    Sub = 2,
    Min = 3,
    Max = 4,
    And = 5,
    Or = 6,
    Xor = 7,
}

fn widen(element: Element, value: u64) -> i128 {
    if element.class() == Class::Signed { value.cast_signed().into() } else { value.into() }
}

/// Makes a word that starts at `value`. `kind` is a `gpu_sync_word_kind`.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_word_create(
    stream: Option<&gpu_sync_stream>,
    kind: u32,
    element: gpu_sync_element,
    value: u64,
    result: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        let kind = match variant!(gpu_sync_word_kind, kind)? {
            gpu_sync_word_kind::HostWord => Kind::HostWord,
            gpu_sync_word_kind::DeviceWord => Kind::DeviceWord,
            gpu_sync_word_kind::Counter => Kind::Counter,
            gpu_sync_word_kind::Atomic => Kind::Atomic,
        };
        let element = element.convert()?;
        Ok(gpu_sync_resource::Word(Word::new(
            &stream.stream,
            kind,
            element,
            widen(element, value),
        )?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_word_load(
    word: Option<&gpu_sync_resource>,
    result: Option<&mut MaybeUninit<u64>>,
) -> gpu_sync_status {
    give(result, || {
        require!(word);
        Ok(word.word()?.load() as u64)
    })
}

/// Adds `amount` to any kind but a `DeviceWord`. Its magnitude must fit the word, and the sum wraps.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_word_add(
    word: Option<&gpu_sync_resource>,
    amount: i64,
) -> gpu_sync_status {
    guard(|| {
        require!(word);
        Ok(word.word()?.add(amount.into())?)
    })
}

/// Applies a `gpu_sync_operation` to a `HostWord` or an `Atomic`. `old` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_word_update(
    word: Option<&gpu_sync_resource>,
    operation: u32,
    value: u64,
    old: Option<&mut MaybeUninit<u64>>,
) -> gpu_sync_status {
    guard(|| {
        require!(word);
        let word = word.word()?;
        let operation = match variant!(gpu_sync_operation, operation)? {
            gpu_sync_operation::Swap => Operation::Swap,
            gpu_sync_operation::Add => Operation::Add,
            gpu_sync_operation::Sub => Operation::Sub,
            gpu_sync_operation::Min => Operation::Min,
            gpu_sync_operation::Max => Operation::Max,
            gpu_sync_operation::And => Operation::And,
            gpu_sync_operation::Or => Operation::Or,
            gpu_sync_operation::Xor => Operation::Xor,
        };
        let before = word.update(operation, widen(word.element(), value))?;
        boundary::offer(old, || before as u64);
        Ok(())
    })
}

/// Stores `value` in a `HostWord` or an `Atomic` that is `expected`, and gives the old value either
/// way.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_word_compare_exchange(
    word: Option<&gpu_sync_resource>,
    expected: u64,
    value: u64,
    result: Option<&mut MaybeUninit<u64>>,
) -> gpu_sync_status {
    give(result, || {
        require!(word);
        let word = word.word()?;
        Ok(word.compare_exchange(widen(word.element(), expected), widen(word.element(), value))?
            as u64)
    })
}

/// Waits until `condition(data, value)` is true, and gives that value. The condition must not
/// throw.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_word_wait_until(
    word: Option<&gpu_sync_resource>,
    condition: Option<unsafe extern "C" fn(data: *mut c_void, value: u64) -> bool>,
    data: *mut c_void,
    deadline: gpu_sync_deadline,
    result: Option<&mut MaybeUninit<u64>>,
) -> gpu_sync_status {
    give(result, || {
        require!(word, condition);
        let word = word.word()?;
        // SAFETY: the caller gave the condition with its data, and the deadline's file is null or a
        // string.
        unsafe {
            deadline.apply(|deadline| {
                Ok(word.wait_until(|value| condition(data, value as u64), deadline)? as u64)
            })
        }
    })
}

/// Makes `length` words of 0 in mapped memory, for a `Mapped<T>` or for a plain kernel's pointer to
/// flags.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_mapped_create(
    stream: Option<&gpu_sync_stream>,
    element: gpu_sync_element,
    length: usize,
    result: Option<&mut MaybeUninit<Box<gpu_sync_resource>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        Ok(gpu_sync_resource::Mapped(Mapped::new(stream.stream.gpu(), element.convert()?, length)?))
    })
}

/// Loads a word, with acquire ordering.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_mapped_load(
    words: Option<&gpu_sync_resource>,
    index: usize,
    result: Option<&mut MaybeUninit<u64>>,
) -> gpu_sync_status {
    give(result, || {
        require!(words);
        Ok(words.mapped()?.load(index)? as u64)
    })
}

/// Stores a word, with release ordering.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_mapped_store(
    words: Option<&gpu_sync_resource>,
    index: usize,
    value: u64,
) -> gpu_sync_status {
    guard(|| {
        require!(words);
        let words = words.mapped()?;
        Ok(words.store(index, widen(words.element(), value))?)
    })
}
