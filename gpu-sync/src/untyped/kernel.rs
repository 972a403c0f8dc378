//! A loaded kernel that has no declaration.

use std::any::TypeId;
use std::fmt;

use super::{Element, Kind, Parameter, Plan, inference};
use crate::base::abi::Flag;
use crate::base::sync::Arc;
use crate::driver::trace;
use crate::error::{Error, Result, SpinLoops};
use crate::kernel::module::{Declared, Foreign, ForeignDeclaration, Found, Function, Module};
use crate::launch::{self, Blocks, Config, Cooperative, Items, Requirements, Resident};
use crate::runtime::kernel_name::intern;
use crate::runtime::stream::Stream;

/// The parameters that a kernel's entry makes on the device.
const MADE_BY_ENTRY: [&str; 5] = ["Grid", "Group", "Watch", "Predecessor", "Launcher"];

/// What a foreign kernel does that the library cannot see. Each field is the key of that name in a
/// declaration's `#[foreign(…)]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Behaviour {
    /// It may spin until another kernel, the host or one of its own blocks acts.
    pub waits: bool,
    /// It calls `grid.sync()`.
    pub cooperative: bool,
    /// It calls `cudaGridDependencySynchronize`.
    pub dependent: bool,
    /// It has `<<<…>>>` launches.
    pub launches_children: bool,
}

impl Behaviour {
    fn foreign(self) -> Foreign {
        type Key = fn(Foreign) -> Foreign;
        let keys: [(bool, Key); 4] = [
            (self.waits, Foreign::waits),
            (self.cooperative, Foreign::cooperative),
            (self.dependent, Foreign::dependent),
            (self.launches_children, Foreign::launches_children),
        ];
        let given = keys.into_iter().filter(|&(is_given, _)| is_given);
        given.fold(Foreign::default(), |foreign, (_, key)| key(foreign))
    }
}

/// A kernel that is loaded on a device, with a description of its parameters. Clones are cheap. The
/// [module's documentation](super) has an example.
#[derive(Clone)]
pub struct Kernel(Arc<Described>);

struct Described {
    function: Arc<Function>,
    parameters: Vec<Parameter>,
    /// The message and the answer, if it takes a `Request`.
    request: Option<[Element; 2]>,
    is_cooperative: bool,
}

impl Kernel {
    /// Finds a `GPU_SYNC_KERNEL` by its name, or else a foreign kernel as
    /// [`foreign`](Self::foreign) does, with no parameter list and the default [`Behaviour`].
    ///
    /// # Errors
    ///
    /// As for [`foreign`](Self::foreign).
    pub fn find(module: &Module, name: &str) -> Result<Self> {
        let kernel = intern(name);
        let Found::Entry { parameters: compiled, answer } = module.find_untyped(kernel)? else {
            return Self::foreign(module, name, None, Behaviour::default());
        };
        let mut parameters = Vec::new();
        let mut declared = Vec::new();
        let mut request = None;
        for (spelling, element) in compiled {
            declared.push(if let Some(kind) = Kind::recorded_as(spelling) {
                let parameter = Parameter::numbered(parameters.len(), kind, element);
                parameters.push(parameter);
                parameter.declared()
            } else if let Some(kind) = MADE_BY_ENTRY.into_iter().find(|&kind| kind == spelling) {
                Declared::made_by_entry(kind, kind)
            } else if spelling == "Item" {
                Declared::item("Item")
            } else {
                // Loading refuses this if the parameter is anything else.
                request = Some([element, answer]);
                Declared::untyped_request("Request", element, answer)
            });
        }
        let function = Arc::new(module.entry(kernel, &declared)?);
        let is_cooperative = function.layout.has(Flag::Grid);
        Ok(Self(Arc::new(Described { function, parameters, request, is_cooperative })))
    }

    /// Finds a `__global__` function by its C++ name or its symbol. This waits for a gap between
    /// waiters.
    ///
    /// With no `parameters`, they are read from the symbol. An `extern "C"` symbol has no types, so
    /// unless a `Program` compiled it, each parameter then takes any value of its size, or any
    /// memory if that size is 8.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
    /// # let module = kernels.scale.module();
    /// use gpu_sync::untyped::{Behaviour, Element, Kernel, Kind, Parameter};
    ///
    /// let mut behaviour = Behaviour::default();
    /// behaviour.waits = true;
    /// let spin = Kernel::foreign(module, "spin", None, behaviour)?;
    /// assert_eq!(spin.parameters()[0].kind(), Kind::Volatile);
    ///
    /// let flag = Parameter::new("flag", Kind::Value, Element::of::<i32>());
    /// let error = Kernel::foreign(module, "spin", Some(&[flag]), behaviour).unwrap_err();
    /// assert!(error.to_string().contains("`flag` is int32_t of 4 bytes, but the kernel takes 8"));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Declaration`] if no one kernel has that name, or if it has other parameters.
    /// - [`Error::WaiterLive`] if a [waiter](crate#waiters) does not end in time.
    pub fn foreign(
        module: &Module,
        name: &str,
        parameters: Option<&[Parameter]>,
        behaviour: Behaviour,
    ) -> Result<Self> {
        let kernel = intern(name);
        let Found::Foreign { sizes, types } = module.find_untyped(kernel)? else {
            let reason = "it is a GPU_SYNC_KERNEL, whose image describes it".into();
            return Err(Error::Declaration { kernel, reason });
        };
        let inferred = inference::parameters(&sizes, types);
        let parameters = match parameters {
            Some(given) => {
                let complete = |(index, &given): (usize, &Parameter)| {
                    inferred.get(index).map_or(given, |&inferred| given.completed_by(inferred))
                };
                given.iter().enumerate().map(complete).collect()
            }
            None => inferred,
        };
        let declaration = ForeignDeclaration {
            kernel,
            foreign: behaviour.foreign(),
            parameters: parameters.iter().map(Parameter::declared).collect(),
            threads: None,
        };
        let function = Arc::new(module.foreign(&declaration)?.swap_remove(0));
        let is_cooperative = behaviour.cooperative;
        Ok(Self(Arc::new(Described { function, parameters, request: None, is_cooperative })))
    }

    /// The name that it was found by.
    pub fn name(&self) -> &'static str {
        self.0.function.name.name
    }

    /// The parameters for which a launch passes arguments.
    pub fn parameters(&self) -> &[Parameter] {
        &self.0.parameters
    }

    /// Checks the number of a launch's arguments, for a caller that is about to convert each to suit
    /// its parameter. A launch checks it too.
    ///
    /// # Errors
    ///
    /// [`Error::Declaration`], which lists the parameters.
    pub fn check_count(&self, arguments: usize) -> Result<()> {
        let parameters = self.parameters();
        if arguments == parameters.len() {
            return Ok(());
        }
        let list = Vec::from_iter(parameters.iter().map(Parameter::to_string)).join(", ");
        let noun = if arguments == 1 { "argument" } else { "arguments" };
        let taken = parameters.len();
        let reason =
            format!("it is given {arguments} {noun}, but the kernel takes {taken}: ({list})");
        Err(Error::Declaration { kernel: self.name(), reason })
    }

    /// The types of a request and of its answer, if it takes a `Request`.
    pub fn request(&self) -> Option<[Element; 2]> {
        self.0.request
    }

    /// The module that it is in.
    pub fn module(&self) -> &Module {
        &self.0.function.module
    }

    /// The spin loops in its own code, and whether they have deadlines.
    pub fn spin_loops(&self) -> &SpinLoops {
        self.0.function.name.spin_loops
    }

    /// The most threads that a block of it can have, given its registers and launch bounds.
    pub fn max_threads(&self) -> u32 {
        self.0.function.traits.max_threads
    }

    /// The registers that each thread uses.
    pub fn registers(&self) -> u32 {
        self.0.function.traits.registers_per_thread
    }

    /// Checks everything about a launch on `stream` but its arguments.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// use gpu_sync::{Blocks, Cooperative, untyped::Kernel};
    ///
    /// let normalize = Kernel::find(kernels.scale.module(), "normalize")?;
    /// assert_eq!(normalize.plan(&stream, Cooperative::blocks(2).threads(32))?.blocks(), 2);
    /// assert!(normalize.plan(&stream, Blocks::new(2).threads(32)).is_err()); // It takes a `Grid`.
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Kernel::plan`](crate::Kernel::plan). Also [`Error::InvalidPlan`] if the kernel's
    /// parameters do not allow that `Mode`, which for a declared kernel does not compile.
    #[track_caller]
    pub fn plan<Mode: 'static>(&self, stream: &Stream, config: Config<Mode>) -> Result<Plan> {
        if let Err(reason) = self.check_mode(TypeId::of::<Mode>()) {
            let error = Error::InvalidPlan { kernel: self.name(), reason: reason.into() };
            return Err(trace::refused(error));
        }
        let plan = launch::Plan::of(&self.0.function, &Requirements::default(), stream, config)?;
        Ok(Plan::new(self.clone(), plan))
    }

    /// What `Accepts` says of a declared kernel.
    fn check_mode(&self, mode: TypeId) -> Result<(), &'static str> {
        let has = |flag| self.0.function.layout.has(flag);
        let is_blocks = mode == TypeId::of::<Blocks>();
        let is_cooperative = mode == TypeId::of::<Cooperative>();
        let (is_allowed, reason) = if has(Flag::Item) {
            (mode == TypeId::of::<Items>(), "it takes an `Item`, so plan it with `Items`")
        } else if has(Flag::Request) {
            (mode == TypeId::of::<Resident>(), "it takes a `Request`, so plan it with `Resident`")
        } else if self.0.is_cooperative {
            (is_cooperative, "it synchronises its grid, so plan it with `Cooperative`")
        } else if has(Flag::Predecessor) || has(Flag::Launcher) {
            (is_blocks, "it is a dependent launch or launches kernels, so plan it with `Blocks`")
        } else {
            let reason =
                "it takes no `Item` or `Request`, so plan it with `Blocks` or `Cooperative`";
            (is_blocks || is_cooperative, reason)
        };
        if is_allowed { Ok(()) } else { Err(reason) }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).field(&self.module().gpu()).finish()
    }
}
