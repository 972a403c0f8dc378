//! PTX's fixed words. Each type parses from its word without the dot, and prints as that.

#![allow(missing_docs, reason = "each variant is the word of the PTX ISA that it spells")]

use strum::{Display, EnumString};

/// The first word of an instruction, such as `cp` in `cp.async.bulk`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Opcode {
    Abs,
    Activemask,
    Add,
    Addc,
    Alloca,
    And,
    Applypriority,
    Atom,
    Bar,
    Barrier,
    Bfe,
    Bfi,
    Bfind,
    Bmsk,
    Bra,
    Brev,
    Brkpt,
    Brx,
    Call,
    Clz,
    Cnot,
    Copysign,
    Cos,
    Cp,
    Createpolicy,
    Cvt,
    Cvta,
    Discard,
    Div,
    Dp2a,
    Dp4a,
    Elect,
    Ex2,
    Exit,
    Fence,
    Fma,
    Fns,
    Getctarank,
    Griddepcontrol,
    Isspacep,
    Ld,
    Ldmatrix,
    Ldu,
    Lg2,
    Lop3,
    Mad,
    Mad24,
    Madc,
    Mapa,
    Match,
    Max,
    Mbarrier,
    Membar,
    Min,
    Mma,
    Mov,
    Movmatrix,
    Mul,
    Mul24,
    Nanosleep,
    Neg,
    Not,
    Or,
    Pmevent,
    Popc,
    Prefetch,
    Prefetchu,
    Prmt,
    Rcp,
    Red,
    Redux,
    Rem,
    Ret,
    Rsqrt,
    Sad,
    Selp,
    Set,
    Setmaxnreg,
    Setp,
    Shf,
    Shfl,
    Shl,
    Shr,
    Sin,
    Slct,
    Sqrt,
    St,
    Stmatrix,
    Sub,
    Subc,
    Szext,
    Tanh,
    Testp,
    Trap,
    Vote,
    Xor,
    /// Any other, such as `wgmma`.
    #[strum(default)]
    Other(Box<str>),
}

/// The type of a variable or of an instruction's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Type {
    Pred,
    B8,
    B16,
    B32,
    B64,
    B128,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    U16x2,
    S16x2,
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    Tf32,
    F32,
    F64,
    E4m3,
    E5m2,
    E4m3x2,
    E5m2x2,
    Texref,
    Samplerref,
    Surfref,
}

impl Type {
    /// The width of a value. A predicate has 1 bit, and an opaque reference 64.
    #[must_use]
    pub fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred => 1,
            B8 | U8 | S8 | E4m3 | E5m2 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 => 16,
            B32 | U32 | S32 | U16x2 | S16x2 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F64 | Texref | Samplerref | Surfref => 64,
            B128 => 128,
        }
    }

    /// The bytes that a value takes in memory.
    #[must_use]
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether it is one integer, signed or not, or untyped bits.
    #[must_use]
    pub fn is_integer(self) -> bool {
        use Type::*;
        self.is_signed() || matches!(self, B8 | B16 | B32 | B64 | B128 | U8 | U16 | U32 | U64)
    }

    /// Whether it is one signed integer.
    #[must_use]
    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// The type of each half of a packed pair, such as `f16` for `f16x2`.
    #[must_use]
    pub fn half_of_pair(self) -> Option<Self> {
        match self {
            Self::U16x2 => Some(Self::U16),
            Self::S16x2 => Some(Self::S16),
            Self::F16x2 => Some(Self::F16),
            Self::Bf16x2 => Some(Self::Bf16),
            Self::E4m3x2 => Some(Self::E4m3),
            Self::E5m2x2 => Some(Self::E5m2),
            _ => None,
        }
    }
}

/// A state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Space {
    Reg,
    Const,
    Global,
    Local,
    Param,
    #[strum(serialize = "param::entry")]
    ParamEntry,
    #[strum(serialize = "param::func")]
    ParamFunc,
    Shared,
    #[strum(serialize = "shared::cta")]
    SharedCta,
    #[strum(serialize = "shared::cluster")]
    SharedCluster,
}

/// The threads that an operation synchronises with, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    Cta,
    Cluster,
    Gpu,
    Sys,
}

/// The memory ordering of an access or a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Semantics {
    Weak,
    Volatile,
    Relaxed,
    Acquire,
    Release,
    AcqRel,
    Sc,
}

/// How other modules see a variable or a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Linkage {
    Extern,
    Visible,
    Weak,
    Common,
}
