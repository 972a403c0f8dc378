//! A launch's arguments.

use std::ffi::c_void;

use gpu_sync::untyped::{Argument, Class, Element, Kind, Parameter, Plan};
use smallvec::SmallVec;
use strum::FromRepr;

use crate::boundary::{self, Result, invalid};
use crate::plan::gpu_sync_plan;
use crate::resource::gpu_sync_resource;

/// What sort of type an element is.
#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_class {
    /// A struct, a vector type or a plain `char`, of which only the size is compared. With size 0,
    /// it is `void`.
    Other = 0,
    Unsigned = 1,
    Signed = 2,
    /// `__half`, `float` or `double`.
    Float = 3,
    /// `__nv_bfloat16`.
    Bfloat = 4,
}

/// The type of a value, or of an array's elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_element {
    /// A `gpu_sync_class`.
    pub type_class: u32,
    pub bytes: u32,
}

/// What an argument's `data` points to.
///
/// The library does not keep your own device memory alive, or order its uses. Do that as for any
/// launch.
#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_argument_kind {
    /// A number or a struct, on the host.
    Value = 0,
    /// Your device memory, or nothing, for a pointer.
    Pointer = 1,
    /// The same, which the kernel may not write.
    ConstPointer = 2,
    /// `length` elements of your device memory, for a `Span` or a pointer.
    Span = 3,
    /// The same, which the kernel may not write.
    ConstSpan = 4,
    /// A `gpu_sync_resource`, which knows its own element.
    Resource = 5,
}

/// What a launch passes for one parameter. It is checked against that parameter's type.
#[repr(C)]
pub struct gpu_sync_argument {
    /// A `gpu_sync_argument_kind`.
    pub kind: u32,
    pub element: gpu_sync_element,
    pub data: *const c_void,
    pub length: usize,
}

/// A plan with its arguments: one for each parameter but those that the library makes, such as
/// `Grid&`.
#[repr(C)]
pub struct gpu_sync_call {
    pub plan: *const gpu_sync_plan,
    pub arguments: *const gpu_sync_argument,
    pub count: usize,
}

pub(crate) type Arguments<'a> = SmallVec<[Argument<'a>; 8]>;

impl gpu_sync_element {
    #[inline]
    pub(crate) fn convert(self) -> Result<Element> {
        let class = match variant!(gpu_sync_class, self.type_class)? {
            gpu_sync_class::Other => Class::Other,
            gpu_sync_class::Unsigned => Class::Unsigned,
            gpu_sync_class::Signed => Class::Signed,
            gpu_sync_class::Float => Class::Float,
            gpu_sync_class::Bfloat => Class::BrainFloat,
        };
        Ok(Element::new(class, self.bytes as usize))
    }
}

impl gpu_sync_argument {
    /// # Safety
    ///
    /// `data` is what its kind says, and lasts for `'a`. Device memory lasts as
    /// `Argument::borrowed` requires.
    #[inline]
    unsafe fn convert<'a>(&self, plan: &Plan, parameter: &Parameter) -> Result<Argument<'a>> {
        use gpu_sync_argument_kind::{ConstPointer, ConstSpan, Pointer, Resource, Span, Value};

        let refuse = |reason| {
            let kernel = plan.kernel().name();
            invalid(format_args!("cannot launch `{kernel}`: `{}` {reason}", parameter.name()))
        };
        let kind = variant!(gpu_sync_argument_kind, self.kind)?;
        let address = self.data.expose_provenance() as u64;
        let is_writable = matches!(kind, Pointer | Span);
        // SAFETY: the caller guarantees each of these.
        Ok(unsafe {
            match kind {
                Value | Resource if address == 0 => return Err(refuse("is null")),
                Pointer | ConstPointer
                    if matches!(parameter.kind(), Kind::Span | Kind::SpanMut) =>
                {
                    return Err(refuse("is a bare pointer, but a `Span` needs a length too"));
                }
                Pointer | ConstPointer if address == 0 => Argument::NULL,
                Pointer | ConstPointer => {
                    Argument::borrowed(address, 1, self.element.convert()?, is_writable)
                }
                Span | ConstSpan => {
                    Argument::borrowed(address, self.length, self.element.convert()?, is_writable)
                }
                Value => {
                    let element = self.element.convert()?;
                    Argument::bytes(
                        element.class(),
                        boundary::array("data", self.data.cast(), element.size())?,
                    )
                }
                Resource => {
                    (*self.data.cast::<gpu_sync_resource>()).argument().ok_or_else(|| {
                        refuse("is the host's endpoint of a channel, which no kernel can take")
                    })?
                }
            }
        })
    }
}

impl gpu_sync_call {
    /// # Safety
    ///
    /// Each pointer is null, or is valid for as long as the call is.
    #[inline(always)] // So that the list is made in place.
    pub(crate) unsafe fn convert(&self) -> Result<(&gpu_sync_plan, Arguments<'_>)> {
        // SAFETY: the caller guarantees each of these.
        unsafe {
            let plan = self.plan.as_ref();
            require!(plan);
            let kernel = plan.plan.kernel();
            kernel.check_count(self.count)?;
            let given = boundary::array("arguments", self.arguments, self.count)?;
            let mut arguments = Arguments::new();
            for (argument, parameter) in given.iter().zip(kernel.parameters()) {
                arguments.push(argument.convert(&plan.plan, parameter)?);
            }
            Ok((plan, arguments))
        }
    }

    /// # Safety
    ///
    /// As for [`convert`](Self::convert). The kernel touches only what its arguments name.
    pub(crate) unsafe fn checked(&self) -> Result<gpu_sync::Call<'_>> {
        // SAFETY: the caller guarantees both.
        unsafe {
            let (plan, arguments) = self.convert()?;
            Ok(plan.plan.call(&arguments)?)
        }
    }
}
