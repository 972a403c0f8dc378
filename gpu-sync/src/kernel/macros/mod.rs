//! The `kernels!` macro.

mod expand;

/// Declares the kernels of an image that `gpu-sync-build` has compiled, or that is loaded at run
/// time.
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
///   It waits for [a gap](crate#held-work) between waiters, so load before one that never ends.
/// - `from_module(&module)`, which is unsafe, and finds the declarations in any
///   [`Module`](crate::Module). An `unsafe extern mod` has no image of its own, and so only this.
/// - `Kernels`, their result, with a [`Kernel`](crate::Kernel) field for each declaration.
/// - A type named after each kernel, which is its [`Plan`](crate::Plan).
///
/// | Declared | In the kernel | Passed to `launch` |
/// |---|---|---|
/// | `&[T]` | `Span<const T>` | `&buffer`, or another [`Input`](crate::Input) |
/// | `&mut [T]` | `Span<T>` | `&mut buffer`, or another [`Output`](crate::Output) |
/// | `Mapped<T>` | `Mapped<T>` | `&mapped` |
/// | Any [`Pod`](bytemuck::Pod) type | The same layout, by value | The value |
/// | `Grid` | `Grid&` | Nothing. The plan must be [`Cooperative`](crate::Cooperative) |
/// | `Watch` | `Watch&` | Nothing |
/// | `Group` | `Group&` | Nothing. It is launched in a [`Group`](crate::Group) |
/// | `Notifier`, `Listener` | The same | `&notifier`, `&listener` |
/// | `&Exchange<T>`, `&WorkQueue<T>`, `&LaunchSignals` | The same, by value | `&exchange`, and so on |
/// | `Sender<T>`, `Receiver<T>` | The same | `&sender`, `&receiver` |
/// | `HostWord<T>`, `DeviceWord<T>`, `Counter<T>`, `Atomic<T>` | The same | `&word` |
/// | `Item` | `Item<State>` | Nothing. The plan is of [`Items`](crate::Items), and `launch` gives a [`Job`](crate::Job) |
/// | `Request<In, Out>` | The same | Nothing. The plan is [`Resident`](crate::Resident), and `launch` gives a [`Service`](crate::Service) |
/// | `Condition<bool>`, `Condition<u32>` | `Condition<bool>`, `Condition<uint32_t>` | `&condition`, in a [`Graph`](crate::Graph) |
/// | `Launcher` | `Launcher` | Nothing. It lets the kernel launch others |
/// | `Predecessor` | `Predecessor` | Nothing. It makes this a programmatic dependent launch |
///
/// Within the macro, those bare names and `Kernels` always mean the library's, and need no import.
/// Write a type of your own that has such a name as a path, such as `super::Item`. Types that are
/// declared in a function are not seen. An image of more than about 100 kernels, or a kernel with
/// more than about 30 [bound](#binding) parameters, needs a higher `recursion_limit`.
///
/// `#[requires]` follows the doc comment. It can fix `threads` and `cluster` to one shape each,
/// and set the least dynamic `shared_memory`. Planning refuses anything else.
///
/// # Foreign kernels
///
/// `#[foreign]`, between the doc comment and any `#[requires]`, declares an unchanged `__global__`
/// function.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
/// gpu_sync::kernels! {
///     // SAFETY: each touches only `hits` or its arguments, given what its documentation asks.
///     pub unsafe extern mod legacy {
///         /// # Safety
///         ///
///         /// `x` has `n` elements.
///         #[foreign(name = "ops::scale<float>")]
///         unsafe fn scale(x: *mut f32, factor: i32, n: i32);
///
///         /// # Safety
///         ///
///         /// `flag` is not empty.
///         #[foreign(waits)]
///         unsafe fn spin(flag: Volatile<i32>);
///
///         #[foreign(name = "hits")]
///         static counter: u32;
///     }
/// }
/// # let module = kernels.scale.module();
/// // SAFETY: the module's kernels are those declared.
/// let kernels = unsafe { legacy::from_module(module) }?;
/// let scale = kernels.scale.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
/// let mut x = stream.upload(&[1.0, 2.0])?;
/// // SAFETY: `x` has two elements.
/// unsafe { scale.launch(&mut x, 3, 2) }?;
/// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
///
/// | Key | Meaning |
/// |---|---|
/// | `name = "…"` | Its C++ name with any template arguments, that with its parameters, or its mangled symbol. The default is the declared name |
/// | `variants = ["…", …]` | Several kernels of one signature, where `_` is any template argument. The field is a [`Variants`](crate::Variants) |
/// | `waits` | It may spin on another kernel, the host or its own blocks, so it is a [waiter](crate#waiters) |
/// | `cooperative` | It calls `grid.sync()`. The plan must be [`Cooperative`](crate::Cooperative) |
/// | `dependent` | It is a programmatic dependent launch |
/// | `launches_children` | It has `<<<…>>>` launches |
///
/// | Declared | In the kernel | Passed to `launch` |
/// |---|---|---|
/// | `*const T`, `*mut T` | `const T*`, `T*` | As for `&[T]` and `&mut [T]` |
/// | `Option<*const T>`, `Option<*mut T>` | The same, or null | An optional [`Slice`](crate::Slice) or [`SliceMut`](crate::SliceMut) |
/// | `Volatile<T>` | `volatile T*`, or any pointer that running kernels share | `&mapped`, `&buffer`, or a [`Volatile`](crate::Volatile) |
/// | `&PointerTable<P>`, `&TensorMap<P>` | `P const*`, `CUtensorMap`. A `GPU_SYNC_KERNEL` can take a `const CUtensorMap&` too | `&table`, `&map` |
/// | A [`c_struct!`](crate::c_struct), or another type that it lists, with the lifetime `'a` | The same layout | The value |
///
/// A `static` is a `__device__` or `__constant__` variable: `T`, or `[T]` for an array of any
/// length. Its field is a [`Global`](crate::Global).
///
/// # Binding
///
/// Parameters that are marked `#[bound]` are given once, to the `bind` of what planning returns,
/// and not to `launch`. However many there are, a launch pays for one buffer.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// gpu_sync::kernels! {
///     // SAFETY: it touches only its spans.
///     unsafe extern mod network { fn add_bias(#[bound] bias: &[f32], x: &mut [f32]); }
/// }
/// # // SAFETY: the module has that kernel.
/// # let kernels = unsafe { network::from_module(kernels.add_bias.module()) }?;
/// # let config = gpu_sync::Blocks::new(1).threads(32);
/// let bias = stream.upload(&[10.0, 20.0])?;
/// let add_bias = kernels.add_bias.plan(&stream, config)?.bind(&bias)?;
/// let mut x = stream.upload(&[1.0, 2.0])?;
/// add_bias.launch(&mut x)?;
/// assert_eq!(stream.download(&x)?, [11.0, 22.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
///
/// They can be values, and memory that the kernel only reads. The plan keeps that alive. Writes to
/// it fail with [`Error::InUse`](crate::Error::InUse) until the plan, and any graph with its calls,
/// has been dropped.
///
/// # Safety
///
/// The `unsafe` before `mod` vouches that each kernel, for every argument and every launch that
/// its declaration permits:
///
/// - is sound if its arguments overlap, or are written meanwhile by a kernel that shares them;
/// - with all that it launches, touches no memory but its arguments', its block's, its cluster's
///   and the image's own;
/// - does not write through a `&[T]` or a `*const T`, or keep an address for later;
/// - if it takes `Predecessor`, calls `wait` before it touches a buffer;
/// - if it is `dependent`, always calls `cudaGridDependencySynchronize`, and does so before it
///   touches one;
/// - is sound whatever the declared `static`s hold.
///
/// Loading compares each parameter's kind and size, and whether a number is signed, unsigned or
/// floating. It cannot see a struct's fields. A kernel that needs more of its caller is an
/// `unsafe fn`, which makes its `launch` and `call` unsafe. That is so of almost any that takes a
/// bare pointer, since nothing checks how far it reaches.
///
/// For a foreign kernel, loading compares the number and sizes of the parameters. Where the symbol
/// is mangled, it also checks that each declared float is the kernel's kind of float.
#[macro_export]
macro_rules! kernels {
    ($($(#[$attribute:meta])* $visibility:vis unsafe $($words:ident)+ { $($items:tt)* })+) => {$(
        $crate::__declare_module!([$(#[$attribute])* $visibility] $($words)+ { $($items)* });
    )+};
    ($($other:tt)*) => {
        ::core::compile_error!(
            "expected `unsafe mod NAME { … }` or `unsafe extern mod NAME { … }`. The `unsafe` \
             vouches for the kernels: see the macro's section on safety"
        );
    };
}
