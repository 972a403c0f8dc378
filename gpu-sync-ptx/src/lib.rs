//! Parses PTX into a typed syntax tree, and prints it again.
//!
//! ```
//! use gpu_sync_ptx::{Module, Opcode, Space};
//!
//! let module: Module = "
//!     .version 8.0 .target sm_90 .address_size 64
//!     .entry clear(.param .u64 word) {
//!         .reg .b64 %address;
//!         ld.param.u64 %address, [word];
//!         st.global.u32 [%address], 0;
//!     }"
//! .parse()?;
//! let clear = module.functions().next().unwrap();
//! let store = clear.instructions().last().unwrap();
//! assert_eq!((&store.opcode, store.line), (&Opcode::St, 6));
//! assert!(store.modifiers.contains(&Space::Global.into()));
//! assert_eq!(store.to_string(), "st.global.u32 [%address], 0;");
//! # Ok::<(), gpu_sync_ptx::Error>(())
//! ```
//!
//! The parser checks syntax only. It accepts any opcode, modifier and operands, and does not look
//! up names. So text from a newer toolkit parses, and prints with the same meaning. Comments are
//! dropped, and constant expressions are evaluated. Those cannot hold comparisons or `?:`, which no
//! compiler emits. The C preprocessor is not run.
//!
//! With the feature `waits`, `Module::waits` lists the spin loops in a module, and the module
//! `rewrite` gives them deadlines.
//!
//! # Limits
//!
//! Text may have [`MAX_BYTES`], and nest [`MAX_DEPTH`] deep. Within those limits, time and memory
//! grow linearly with the text.

mod error;
#[cfg(feature = "waits")]
mod flow;
mod instruction;
mod keywords;
mod lexer;
#[cfg(feature = "waits")]
mod marker;
mod module;
mod parser;
mod printer;
#[cfg(feature = "waits")]
pub mod rewrite;
mod source_lines;
#[cfg(feature = "waits")]
mod waits;

pub use error::Error;
pub use instruction::{Guard, Instruction, Literal, Modifier, Operand};
pub use keywords::{Linkage, Opcode, Scope, Semantics, Space, Type};
pub use module::{
    Directive, Function, Initializer, Item, Location, Module, Position, Statement, Variable,
};
pub use source_lines::{SourceLine, SourceLines};
#[cfg(feature = "waits")]
pub use waits::{MAX_PASSES, Poll, Wait};

/// The longest text that is parsed: 256 MiB.
pub const MAX_BYTES: usize = 256 << 20;

/// How deeply blocks, initializers, operands and expressions may nest, in all.
pub const MAX_DEPTH: usize = 128;
