//! The `kernels!` macro.

/// Declares the kernels of an image that `gpu-sync-build` has compiled.
///
/// ```ignore
/// gpu_sync::kernels! {
///     // SAFETY: for any shape and argument, each kernel touches only its spans.
///     pub unsafe mod vectors {
///         /// Scales `x` to unit length.
///         fn normalize(grid: Grid, x: &mut [f32]);
///
///         #[requires(threads = [16, 16], shared_memory = 1024)]
///         fn transpose(from: &[f32], into: &mut [f32], width: u32);
///
///         /// # Safety
///         ///
///         /// Every index is less than the length of `from`.
///         unsafe fn gather(from: &[f32], indices: &[u32], into: &mut [f32]);
///     }
/// }
///
/// let kernels = vectors::load(gpu)?;
/// let normalize = kernels.normalize.plan(&stream, Cooperative::largest().threads(256))?;
/// normalize.launch(&mut x)?.wait()?;
/// ```
///
/// The module has the image's name, and sees the items of the module around it. It holds:
///
/// - `load(gpu)`, which loads every function in the image and checks each declaration against it.
///   It is refused while a waiter is queued or running, so load first.
/// - `Kernels`, its result, with a [`Kernel`](crate::Kernel) field for each declaration.
/// - A type named after each kernel, which is its [`Plan`](crate::Plan).
///
/// | Declared | In the kernel | Passed to `launch` |
/// |---|---|---|
/// | `&[T]` | `Span<const T>` | `&buffer`, or another [`Input`](crate::Input) |
/// | `&mut [T]` | `Span<T>` | `&mut buffer`, or another [`Output`](crate::Output) |
/// | `Mapped<T>` | `Mapped<T>` | `&mapped` |
/// | Any [`Pod`](crate::Pod) type | The same layout, by value | The value |
/// | `Grid` | `Grid&` | Nothing. The plan must be [`Cooperative`](crate::Cooperative) |
/// | `Watch` | `Watch&` | Nothing |
/// | `Group` | `Group&` | Nothing. It is launched in a [`Group`](crate::Group) |
/// | `Notifier`, `Waiter` | The same | `&notifier`, `&waiter` |
/// | `Sender<T>`, `Receiver<T>` | The same | `&sender`, `&receiver` |
/// | `HostWord<T>`, `DeviceWord<T>`, `Counter<T>`, `Atomic<T>` | The same | `&word` |
/// | `Item` | `Item<State>` | Nothing. The plan is of [`Items`](crate::Items), and `launch` gives a [`Job`](crate::Job) |
/// | `Request<In, Out>` | The same | Nothing. The plan is [`Resident`](crate::Resident), and `launch` gives a [`Service`](crate::Service) |
/// | `Condition<bool>`, `Condition<u32>` | `Condition<bool>`, `Condition<uint32_t>` | `&condition`, in a [`Graph`](crate::Graph) |
/// | `Launcher` | `Launcher` | Nothing. It lets the kernel launch others |
/// | `Predecessor` | `Predecessor` | Nothing. It makes this a programmatic dependent launch |
///
/// `#[requires]` follows the doc comment. It can fix `threads` and `cluster` to one shape each,
/// and set the least dynamic `shared_memory`. Planning refuses anything else.
///
/// # Safety
///
/// The `unsafe` before `mod` vouches that each kernel, for every argument and every launch that
/// its declaration permits:
///
/// - with all that it launches, touches no memory but its arguments', its block's, its cluster's and the image's own;
/// - does not write through a `&[T]`, or keep an address for later;
/// - if it takes `Predecessor`, calls `wait` before it touches a buffer.
///
/// Loading compares each parameter's kind and size, and whether a number is signed, unsigned or
/// floating. It cannot see a struct's fields. A kernel that needs more of its caller is an
/// `unsafe fn`, which makes its `launch` and `call` unsafe.
#[macro_export]
macro_rules! kernels {
    ($($(#[$attribute:meta])* $visibility:vis unsafe mod $image:ident { $($kernels:tt)* })+) => {$(
        $(#[$attribute])*
        #[allow(non_camel_case_types, non_snake_case, dead_code, unsafe_code, unreachable_pub)]
        #[allow(clippy::too_many_arguments, clippy::extra_unused_lifetimes)]
        $visibility mod $image {
            #[allow(unused_imports)]
            use super::*;

            $crate::__declare_image!($image [] $($kernels)*);
        }
    )+};
}

/// Takes the declarations one at a time, and then makes `Kernels` and `load`.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_image {
    (
        $image:ident [$($done:tt)*]
        $(#[doc = $doc:expr])* $(#[requires($($requirements:tt)*)])?
        fn $name:ident($($parameters:tt)*); $($rest:tt)*
    ) => {
        $crate::__declare_kernel! {
            { $name [] [$($doc)*] [$($($requirements)*)?] } [AnyLaunch] [] $($parameters)*
        }
        $crate::__declare_image!($image [$($done)* $name [$($doc)*]] $($rest)*);
    };
    (
        $image:ident [$($done:tt)*]
        $(#[doc = $doc:expr])* $(#[requires($($requirements:tt)*)])?
        unsafe fn $name:ident($($parameters:tt)*); $($rest:tt)*
    ) => {
        $crate::__declare_kernel! {
            { $name [unsafe] [$($doc)*] [$($($requirements)*)?] } [AnyLaunch] [] $($parameters)*
        }
        $crate::__declare_image!($image [$($done)* $name [$($doc)*]] $($rest)*);
    };
    ($image:ident [$($name:ident [$($doc:expr)*])*]) => {
        /// The image's kernels, loaded on one device.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Kernels {$(
            $(#[doc = $doc])*
            #[allow(missing_docs)]
            pub $name: $crate::Kernel<$name>,
        )*}

        /// Loads the image, and checks each declaration against it.
        pub fn load(gpu: $crate::Gpu) -> $crate::Result<Kernels> {
            let image = $crate::__private::Image {
                name: ::core::stringify!($image),
                parts: ::core::include!(::core::concat!(
                    ::core::env!("OUT_DIR", "compile the kernels in build.rs, with gpu-sync-build"),
                    "/gpu_sync/",
                    ::core::stringify!($image),
                    ".rs",
                )),
            };
            let declared = [$(<$name as $crate::Declaration>::parameters()),*];
            // SAFETY: the build helper made the image, and `unsafe mod` vouches for its kernels.
            unsafe {
                let _module = $crate::__private::Module::load(gpu, image, &declared)?;
                ::core::result::Result::Ok(Kernels { $($name: $crate::Kernel::find(&_module)?,)* })
            }
        }
    };
}

/// Takes a kernel's parameters one at a time, and then makes its plan type.
///
/// It gathers what the kernel needs of a launch and, for each parameter, its record. One that is
/// passed to `launch` also has its argument and its type there.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_kernel {
    ($head:tt [AnyLaunch] [$($done:tt)*] $name:ident: Grid $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel!($head [TakesGrid] [$($done)* $name grid;] $($($rest)*)?);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Grid $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name grid;] $($($rest)*)?);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Group $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name group;] $($($rest)*)?);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Watch $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name watch;] $($($rest)*)?);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Predecessor $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head [TakesPredecessor] [$($done)* $name predecessor;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Launcher $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel!($head [TakesLauncher] [$($done)* $name launcher;] $($($rest)*)?);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Condition<$type:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name condition<$type> = ($name) &'a $crate::Condition<$type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Item $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel!($head [TakesItem] [$($done)* $name item;] $($($rest)*)?);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Request<$in:ty, $out:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head [TakesRequest $in, $out] [$($done)* $name request<$in, $out>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: &mut [$type:ty] $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name mutable_span<$type> = ($name) impl $crate::Output<'a, $type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: &[$type:ty] $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name span<$type> = ($name) impl $crate::Input<'a, $type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Notifier $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name notifier = ($name) &'a $crate::Notifier<impl Sized>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Waiter $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name waiter = ($name) &'a $crate::Waiter<impl Sized>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Mapped<$type:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name mapped<$type> = ($name) &'a $crate::Mapped<$type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Sender<$type:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name sender<$type> = ($name) &'a $crate::Sender<$type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Receiver<$type:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name receiver<$type> = ($name) &'a $crate::Receiver<$type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: HostWord<$type:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name host_word<$type> = ($name) &'a $crate::HostWord<$type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: DeviceWord<$type:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name device_word<$type> = ($name) &'a $crate::DeviceWord<$type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Counter<$type:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name counter<$type> = ($name) &'a $crate::Counter<$type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Atomic<$type:ty> $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name atomic<$type> = ($name) &'a $crate::Atomic<$type>;]
            $($($rest)*)?
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: $type:ty $(, $($rest:tt)*)?) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name value<$type> = (&$name) $type;]
            $($($rest)*)?
        }
    };
    (
        { $name:ident $safety:tt $docs:tt [$($key:ident = $value:expr),* $(,)?] }
        [$needs:ident $($messages:tt)*]
        [$($parameter:ident $kind:ident $(<$($type:ty),+>)? $(= ($source:expr) $passed:ty)?;)*]
    ) => {
        #[doc = ::core::concat!("A plan for the kernel `", ::core::stringify!($name), "`.")]
        #[derive(Debug)]
        pub struct $name {
            plan: $crate::Plan,
        }

        impl $name {
            $crate::__declare_methods! {
                [$needs $($messages)*] $safety $docs [$($($parameter: $passed,)?)*]
                [$($($crate::__private::Argument::$kind($source),)?)*]
            }
        }

        impl ::core::ops::Deref for $name {
            type Target = $crate::Plan;

            fn deref(&self) -> &$crate::Plan {
                &self.plan
            }
        }

        impl $crate::Declaration for $name {
            const NAME: &'static str = ::core::stringify!($name);
            type Needs = $crate::__private::$needs;

            fn parameters() -> ::std::vec::Vec<$crate::__private::Parameter> {
                ::std::vec![$(
                    $crate::__private::Parameter::$kind$(::<$($type),+>)?(::core::stringify!($parameter))
                ),*]
            }

            fn requirements() -> $crate::__private::Requirements {
                $crate::__private::Requirements::default()$(.$key($value))*
            }

            unsafe fn from_plan(plan: $crate::Plan) -> Self {
                Self { plan }
            }
        }
    };
}

/// Makes the methods that take a kernel's arguments.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_methods {
    ([TakesItem] $($rest:tt)*) => {
        $crate::__declare_methods!(@launch $crate::Job, $crate::Job, "Starts the job." $($rest)*);
    };
    ([TakesRequest $in:ty, $out:ty] $($rest:tt)*) => {
        $crate::__declare_methods! {
            @launch $crate::Service<$in, $out>, $crate::Service<$in, $out>, "Starts the service."
            $($rest)*
        }
    };
    ([$needs:ident] [$($safety:tt)?] [$($doc:expr)*] [$($signature:tt)*] $arguments:tt) => {
        $crate::__declare_methods! {
            @launch $crate::Plan, $crate::Completion, "Queues the kernel on the plan's stream."
            [$($safety)?] [$($doc)*] [$($signature)*] $arguments
        }

        /// Takes the arguments, for a group, a graph or a launch with events.
        ///
        $(#[doc = $doc])*
        pub $($safety)? fn call<'a>(&'a self, $($signature)*) -> $crate::Call<'a> {
            let arguments = $arguments;
            // SAFETY: these are the declared arguments, which loading has checked.
            unsafe { self.plan.call_unchecked(&arguments) }
        }
    };
    (
        @launch $launcher:ty, $launched:ty, $summary:literal
        [$($safety:tt)?] [$($doc:expr)*] [$($signature:tt)*] $arguments:tt
    ) => {
        #[doc = $summary]
        ///
        $(#[doc = $doc])*
        #[inline]
        pub $($safety)? fn launch<'a>(&self, $($signature)*) -> $crate::Result<$launched> {
            let arguments = $arguments;
            // SAFETY: these are the declared arguments, which loading has checked.
            unsafe { <$launcher>::launch_unchecked(&self.plan, &arguments) }
        }
    };
}
