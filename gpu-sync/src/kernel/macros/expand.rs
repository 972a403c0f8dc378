//! The steps by which `kernels!` expands.

#[doc(hidden)]
#[macro_export]
macro_rules! __declare_module {
    ($head:tt mod $image:ident $items:tt) => {
        $crate::__declare_module!(@[$image] $head $image $items);
    };
    ($head:tt extern mod $image:ident $items:tt) => {
        $crate::__declare_module!(@[] $head $image $items);
    };
    (@$embedded:tt [$(#[$attribute:meta])* $visibility:vis] $image:ident { $($items:tt)* }) => {
        $(#[$attribute])*
        #[allow(non_camel_case_types, non_snake_case, dead_code, unsafe_code, unreachable_pub)]
        #[allow(clippy::too_many_arguments, clippy::extra_unused_lifetimes)]
        $visibility mod $image {
            #[allow(unused_imports)]
            use super::*;

            $crate::__declare_image!($embedded [] [] $($items)*);
        }
    };
}

/// Takes the declarations one at a time, and then makes `Kernels` and the functions that give it.
///
/// It gathers the kernels' names, and each field's name, documentation, type and what finds it.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_image {
    (
        $embedded:tt [$($kernels:tt)*] [$($fields:tt)*]
        $(#[doc = $doc:expr])* $(#[foreign $($foreign:tt)?])? $(#[requires($($requirements:tt)*)])?
        fn $name:ident $(<'a>)? ($($parameters:tt)*); $($rest:tt)*
    ) => {
        $crate::__declare_kernel! {
            { $name [] [$($doc)*] [$($($requirements)*)?] [$(foreign $($foreign)?)?] [] }
            [AnyLaunch] [] $($parameters)*,
        }
        $crate::__declare_image! {
            $embedded [$($kernels)* $name]
            [$($fields)* $name [$($doc)*] $crate::__found_as!($name $($($foreign)?)?), ();]
            $($rest)*
        }
    };
    (
        $embedded:tt [$($kernels:tt)*] [$($fields:tt)*]
        $(#[doc = $doc:expr])* $(#[foreign $($foreign:tt)?])? $(#[requires($($requirements:tt)*)])?
        unsafe fn $name:ident $(<'a>)? ($($parameters:tt)*); $($rest:tt)*
    ) => {
        $crate::__declare_kernel! {
            { $name [unsafe] [$($doc)*] [$($($requirements)*)?] [$(foreign $($foreign)?)?] [] }
            [AnyLaunch] [] $($parameters)*,
        }
        $crate::__declare_image! {
            $embedded [$($kernels)* $name]
            [$($fields)* $name [$($doc)*] $crate::__found_as!($name $($($foreign)?)?), ();]
            $($rest)*
        }
    };
    (
        $embedded:tt $kernels:tt [$($fields:tt)*]
        $(#[doc = $doc:expr])* $(#[foreign(name = $symbol:expr)])?
        static $name:ident: [$type:ty]; $($rest:tt)*
    ) => {
        $crate::__declare_image! {
            $embedded $kernels
            [$($fields)* $name [$($doc)*] $crate::Global<$type>, (&[::core::stringify!($name), $($symbol)?], true);]
            $($rest)*
        }
    };
    (
        $embedded:tt $kernels:tt [$($fields:tt)*]
        $(#[doc = $doc:expr])* $(#[foreign(name = $symbol:expr)])?
        static $name:ident: $type:ty; $($rest:tt)*
    ) => {
        $crate::__declare_image! {
            $embedded $kernels
            [$($fields)* $name [$($doc)*] $crate::Global<$type>, (&[::core::stringify!($name), $($symbol)?], false);]
            $($rest)*
        }
    };
    ([$image:ident] [$($kernel:ident)*] $fields:tt) => {
        $crate::__declare_image!([] [] $fields);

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
            let launches_children = [$($crate::Kernel::<$kernel>::launches_children()),*].contains(&true);
            // SAFETY: the build helper made the image, and `unsafe mod` vouches for its kernels.
            unsafe { from_module(&$crate::Module::embedded(gpu, image, launches_children)?) }
        }
    };
    ([] $kernels:tt [$($name:ident [$($doc:expr)*] $type:ty, ($($argument:expr),*);)*]) => {
        /// The image's kernels and variables, loaded on one device.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Kernels {$(
            $(#[doc = $doc])*
            #[allow(missing_docs)]
            pub $name: $type,
        )*}

        /// Finds each declaration in a module, and checks it. For foreign kernels, this waits for
        /// a gap between waiters.
        ///
        /// # Safety
        ///
        /// What the declarations vouch for holds of that module's kernels.
        #[allow(unused_variables, unused_unsafe, reason = "for an image with no declaration")]
        pub unsafe fn from_module(module: &$crate::Module) -> $crate::Result<Kernels> {
            // SAFETY: `find` needs the declarations to hold of this module, which the caller
            // guarantees.
            ::core::result::Result::Ok(unsafe { Kernels { $($name: <$type>::find(module $(, $argument)*)?,)* } })
        }
    };
}

/// The type of a kernel's field, given the keys of its `#[foreign]`.
#[doc(hidden)]
#[macro_export]
macro_rules! __found_as {
    ($name:ident $(())?) => { $crate::Kernel<$name> };
    ($name:ident (variants $($rest:tt)*)) => { $crate::Variants<$name> };
    ($name:ident ($other:tt $($rest:tt)*)) => { $crate::__found_as!($name ($($rest)*)) };
}

/// What a kernel needs of a launch, given what its parameters need and the keys of its
/// `#[foreign]`.
#[doc(hidden)]
#[macro_export]
macro_rules! __needs {
    ($needs:ident) => { $crate::__private::$needs };
    ($needs:ident cooperative $($rest:ident)*) => { $crate::__private::TakesGrid };
    ($needs:ident dependent $($rest:ident)*) => { $crate::__private::TakesPredecessor };
    ($needs:ident launches_children $($rest:ident)*) => { $crate::__private::TakesLauncher };
    ($needs:ident $other:ident $($rest:ident)*) => { $crate::__needs!($needs $($rest)*) };
}

/// Takes a kernel's parameters one at a time, each with a comma after it, and makes its plan type.
///
/// It gathers what the kernel needs of a launch and, for each parameter, the call of `Declared`
/// that describes it. One that is passed to `launch` also has `= (its value as a Parameter) its
/// type;`. For a bound one, that value and type move to the head, which is the first argument.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_kernel {
    // The second step for a `#[bound]` parameter. The next rule has put the head and the earlier
    // parameters aside, and another has described this one.
    (
        { { $name:ident $safety:tt $docs:tt $requirements:tt $foreign:tt [$($bound:tt)*] } [$($done:tt)*] }
        $needs:tt [$parameter:ident passed<$type:ty, _>[] = $source:tt $passed:ty;] $($rest:tt)*
    ) => {
        $crate::__declare_kernel! {
            { $name $safety $docs $requirements $foreign [$($bound)* $parameter $source $passed;] }
            $needs [$($done)* $parameter passed<$type, _>[] .bound;] $($rest)*
        }
    };
    ({ { $($head:tt)* } $done:tt } $needs:tt [$parameter:ident $($other:tt)*] $($rest:tt)*) => {
        ::core::compile_error!(::core::concat!(
            "`", ::core::stringify!($parameter), "` is not passed to `launch`, so it cannot be `#[bound]`"
        ));
    };
    ($head:tt $needs:tt $done:tt #[bound] $($rest:tt)+) => {
        $crate::__declare_kernel!({ $head $done } $needs [] $($rest)+);
    };

    // These are not passed to `launch`.
    ($head:tt [AnyLaunch] [$($done:tt)*] $name:ident: Grid, $($rest:tt)*) => {
        $crate::__declare_kernel!($head [TakesGrid] [$($done)* $name made_by_entry["Grid"];] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Grid, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name made_by_entry["Grid"];] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Group, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name made_by_entry["Group"];] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Watch, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name made_by_entry["Watch"];] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Predecessor, $($rest:tt)*) => {
        $crate::__declare_kernel!($head [TakesPredecessor] [$($done)* $name made_by_entry["Predecessor"];] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Launcher, $($rest:tt)*) => {
        $crate::__declare_kernel!($head [TakesLauncher] [$($done)* $name made_by_entry["Launcher"];] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Item, $($rest:tt)*) => {
        $crate::__declare_kernel!($head [TakesItem] [$($done)* $name item[];] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Request<$in:ty, $out:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head [TakesRequest $in, $out] [$($done)* $name request<$in, $out>[];] $($rest)*);
    };

    // `launch` takes any of several types for each of these.
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: &[$type:ty], $($rest:tt)*) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name passed<$crate::__private::Span<'a, $type, true, false>, _>[]
                = ($crate::__private::Span::<$type, true, false>::new($name)) impl $crate::Input<'a, $type>;]
            $($rest)*
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: &mut [$type:ty], $($rest:tt)*) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name passed<$crate::__private::Span<'a, $type, true, true>, _>[]
                = ($crate::__private::Span::<$type, true, true>::new($name)) impl $crate::Output<'a, $type>;]
            $($rest)*
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: *const $type:ty, $($rest:tt)*) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name passed<$crate::__private::Span<'a, $type, false, false>, _>[]
                = ($crate::__private::Span::<$type, false, false>::new($name)) impl $crate::Input<'a, $type>;]
            $($rest)*
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: *mut $type:ty, $($rest:tt)*) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name passed<$crate::__private::Span<'a, $type, false, true>, _>[]
                = ($crate::__private::Span::<$type, false, true>::new($name)) impl $crate::Output<'a, $type>;]
            $($rest)*
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Volatile<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name passed<$crate::__private::VolatilePointer<'a, $type>, _>[]
                = ($crate::__private::VolatilePointer($name.into())) impl ::core::convert::Into<$crate::Volatile<'a, $type>>;]
            $($rest)*
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Notifier, $($rest:tt)*) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name passed<&'a $crate::Notifier, _>[]
                = ($name) &'a $crate::Notifier<impl Sized>;]
            $($rest)*
        }
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Listener, $($rest:tt)*) => {
        $crate::__declare_kernel! {
            $head $needs [$($done)* $name passed<&'a $crate::Listener, _>[]
                = ($name) &'a $crate::Listener<impl Sized>;]
            $($rest)*
        }
    };

    // Short forms of the last rule, which do not call it: each call counts against the recursion
    // limit. A new primitive needs no rule, since it is declared `&Name<T>` or `&Name`.
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: &$kind:ident<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::$kind<$type>, _>[]
            = ($name) &'a $crate::$kind<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: &$kind:ident, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::$kind, _>[]
            = ($name) &'a $crate::$kind;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Mapped<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::Mapped<$type>, _>[]
            = ($name) &'a $crate::Mapped<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Sender<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::Sender<$type>, _>[]
            = ($name) &'a $crate::Sender<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Receiver<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::Receiver<$type>, _>[]
            = ($name) &'a $crate::Receiver<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: HostWord<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::HostWord<$type>, _>[]
            = ($name) &'a $crate::HostWord<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: DeviceWord<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::DeviceWord<$type>, _>[]
            = ($name) &'a $crate::DeviceWord<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Counter<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::Counter<$type>, _>[]
            = ($name) &'a $crate::Counter<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Atomic<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::Atomic<$type>, _>[]
            = ($name) &'a $crate::Atomic<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Condition<$type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<&'a $crate::Condition<$type>, _>[]
            = ($name) &'a $crate::Condition<$type>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Option<*const $type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<::core::option::Option<$crate::Slice<'a, $type>>, _>[]
            = ($name) ::core::option::Option<$crate::Slice<'a, $type>>;] $($rest)*);
    };
    ($head:tt $needs:tt [$($done:tt)*] $name:ident: Option<*mut $type:ty>, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<::core::option::Option<$crate::SliceMut<'a, $type>>, _>[]
            = ($name) ::core::option::Option<$crate::SliceMut<'a, $type>>;] $($rest)*);
    };

    ($head:tt $needs:tt [$($done:tt)*] $name:ident: $type:ty, $($rest:tt)*) => {
        $crate::__declare_kernel!($head $needs [$($done)* $name passed<$type, _>[] = ($name) $type;] $($rest)*);
    };

    // No parameter is left.
    (
        {
            $name:ident $safety:tt $docs:tt [$($key:ident = $value:expr),* $(,)?]
            [$(foreign $(($($trait:ident $(= $setting:expr)?),* $(,)?))?)?] $bound:tt
        }
        [$needs:ident $($messages:tt)*]
        [$($parameter:ident $kind:ident $(<$($type:ty),+>)?[$($argument:expr)?] $(.$modifier:ident)? $(= ($source:expr) $passed:ty)?;)*]
        $(,)?
    ) => {
        $crate::__declare_plan!($name $bound);

        impl $name {
            $crate::__declare_methods! {
                [$needs $($messages)*] $safety $docs [$($($parameter: $passed,)?)*]
                [$($($crate::__private::Argument::of(&$source),)?)*]
            }
        }

        // SAFETY: `parameters` and the methods above come from one declaration, so their types
        // agree.
        unsafe impl $crate::Declaration for $name {
            const NAME: &'static str = ::core::stringify!($name);
            type Needs = $crate::__needs!($needs $($($($trait)*)?)?);
            type Planned = $crate::__declare_plan!(@planned $name $bound);

            fn foreign() -> ::core::option::Option<$crate::__private::Foreign> {
                [$($crate::__private::Foreign::default()$($(.$trait($($setting)?))*)?)?].into_iter().next()
            }

            fn parameters<'a>() -> ::std::vec::Vec<$crate::__private::Declared> {
                ::std::vec![$(
                    $crate::__private::Declared::$kind$(::<$($type),+>)?(::core::stringify!($parameter) $(, $argument)?)$(.$modifier())?
                ),*]
            }

            fn requirements() -> $crate::__private::Requirements {
                $crate::__private::Requirements::default()$(.$key($value))*
            }

            unsafe fn from_plan(plan: $crate::Plan) -> Self::Planned {
                $name { plan }
            }
        }
    };
}

/// Makes the type of a kernel's plan, given its bound parameters.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare_plan {
    (@planned $name:ident []) => { $name };
    (@planned $name:ident $bound:tt) => { $name<false> };
    ($name:ident []) => {
        #[doc = ::core::concat!("A plan for the kernel `", ::core::stringify!($name), "`.")]
        #[derive(Debug)]
        pub struct $name {
            plan: $crate::Plan,
        }

        $crate::__declare_plan!(@deref $name);
    };
    ($name:ident [$($parameter:ident ($source:expr) $passed:ty;)+]) => {
        #[doc = ::core::concat!("A plan for the kernel `", ::core::stringify!($name), "`.")]
        /// It can be launched once it has been bound.
        #[derive(Debug)]
        pub struct $name<const IS_BOUND: bool = true> {
            plan: $crate::Plan,
        }

        $crate::__declare_plan!(@deref $name);

        impl $name<false> {
            /// Gives the arguments that every launch is to have.
            pub fn bind<'a>(self, $($parameter: $passed),+) -> $crate::Result<$name> {
                // SAFETY: these are the declared arguments, which loading has checked.
                unsafe { self.plan.bind_unchecked(&[$($crate::__private::Argument::of(&$source)),+]) }
                    .map(|plan| $name { plan })
            }
        }
    };
    (@deref $name:ident) => {
        impl ::core::ops::Deref for $name {
            type Target = $crate::Plan;

            fn deref(&self) -> &$crate::Plan {
                &self.plan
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
    ([$needs:ident] [$($safety:tt)?] [$($doc:expr)*] [$($signature:tt)*] [$($arguments:tt)*]) => {
        $crate::__declare_methods! {
            @launch $crate::Plan, $crate::Completion, "Queues the kernel on the plan's stream."
            [$($safety)?] [$($doc)*] [$($signature)*] [$($arguments)*]
        }

        /// Takes the arguments, for a group, a graph or a launch with events.
        ///
        $(#[doc = $doc])*
        pub $($safety)? fn call<'a>(&'a self, $($signature)*) -> $crate::Call<'a> {
            // SAFETY: these are the declared arguments, which loading has checked.
            unsafe { self.plan.call_unchecked(&[self.plan.bound_argument(), $($arguments)*]) }
        }
    };
    (
        @launch $launcher:ty, $launched:ty, $summary:literal
        [$($safety:tt)?] [$($doc:expr)*] [$($signature:tt)*] [$($arguments:tt)*]
    ) => {
        #[doc = $summary]
        ///
        $(#[doc = $doc])*
        #[inline]
        pub $($safety)? fn launch<'a>(&'a self, $($signature)*) -> $crate::Result<$launched> {
            // SAFETY: these are the declared arguments, which loading has checked.
            unsafe { <$launcher>::launch_unchecked(&self.plan, &[self.plan.bound_argument(), $($arguments)*]) }
        }
    };
}
