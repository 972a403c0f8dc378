//! Words a race for the kernel's author, and guesses the remedy.
//!
//! The guess starts from the last flag that the second thread had read, and asks where the way from
//! the first access to that flag and on to the second is broken.

use std::fmt;
use std::rc::Rc;

use gpu_sync_ptx::Scope;

use super::event::{Event, Observation, Origin, Subject};
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::causality::Clock;
use crate::program::operation::Strength;

/// One side of a race.
#[derive(Debug)]
pub(super) struct Party {
    event: Rc<Event>,
    /// Just one.
    lane: Lanes,
}

#[derive(Debug)]
pub(crate) struct Race {
    /// In the order in which they ran.
    parties: [Party; 2],
    /// In bytes, from the start of the memory that the second accessed.
    pub(crate) offset: u64,
    /// The second is a flag by which the host would read the first.
    is_with_host: bool,
}

impl Race {
    pub(super) fn between(parties: [Party; 2], offset: u64) -> Box<Self> {
        Box::new(Self { parties, offset, is_with_host: false })
    }

    pub(super) fn with_host(parties: [Party; 2], offset: u64) -> Box<Self> {
        Box::new(Self { parties, offset, is_with_host: true })
    }

    /// `memory` names what the offset is in.
    pub(crate) fn into_fault(self, memory: &str) -> Fault {
        let Self { parties: [first, second], offset, is_with_host } = &self;
        let (summary, remedy) = match is_with_host {
            true => ("a data race with the host, through the flag", host_remedy(second)),
            false => ("a data race", remedy(first, second)),
        };
        Fault::launch_failed(format!(
            "{summary} at offset {offset} of {memory}: {first}, and {second}. {remedy}"
        ))
    }
}

impl Party {
    pub(super) fn new(event: &Rc<Event>, lanes: Lanes) -> Self {
        Self { event: Rc::clone(event), lane: 1 << lanes::first(lanes) }
    }

    fn origin(&self) -> &Origin {
        &self.event.origin
    }

    fn is_in(&self, clock: &Clock) -> bool {
        self.event.lanes_in(clock) & self.lane != 0
    }

    fn is_copy(&self) -> bool {
        self.event.unit != self.origin().warp
    }

    fn role(&self) -> &'static str {
        if self.event.is_write { "writer" } else { "reader" }
    }

    /// Its last flag, if `other`'s block wrote that.
    fn flag_from(&self, other: &Self) -> Option<&Observation> {
        let observed = self.event.observed.as_deref();
        observed.filter(|observed| Rc::ptr_eq(&observed.flag.origin.block, &other.origin().block))
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.origin();
        let verb = if self.event.is_write { "wrote" } else { "read" };
        match &origin.block.launch.subject {
            Subject::Transfer(what) => write!(f, "{what} {verb} it"),
            Subject::Kernel { program, .. } => {
                let how = if self.is_copy() { " by an asynchronous copy" } else { "" };
                write!(
                    f,
                    "{} of `{}` {verb}{how} at {}",
                    origin.thread(self.lane),
                    program.name(),
                    origin.line()
                )
            }
        }
    }
}

impl Origin {
    /// Names the first of `lanes`.
    pub(super) fn thread(&self, lanes: Lanes) -> String {
        let block = match self.block.index {
            [x, 0, 0] => x.to_string(),
            index => format!("{index:?}"),
        };
        format!("thread {} in block {block}", self.warp as usize * 32 + lanes::first(lanes))
    }

    pub(super) fn line(&self) -> String {
        self.line_of(self.site)
    }

    /// The line of another operation of the same kernel.
    fn line_of(&self, site: u32) -> String {
        match &self.block.launch.subject {
            Subject::Kernel { program, .. } => program.lines[site as usize].to_string(),
            Subject::Transfer(what) => (*what).to_owned(),
        }
    }
}

fn name_of(scope: Scope) -> &'static str {
    ["block", "cluster", "device", "system"][scope as usize]
}

fn host_remedy(flag: &Party) -> String {
    let fence = flag.event.published.as_ref().and_then(|published| published.release.as_ref());
    let (line, scope) = fence.map_or_else(Default::default, |fence| {
        (flag.origin().line_of(fence.site), name_of(fence.scope))
    });
    format!(
        "The fence at {line} has {scope} scope, so the host may see the flag before the data. Use \
         `__threadfence_system()`"
    )
}

fn remedy(first: &Party, second: &Party) -> String {
    if let Some(remedy) = special_access_remedy(first, second) {
        return remedy;
    }
    // A consumer may have run ahead of its producer.
    let is_reversed = second.flag_from(first).is_none() && first.flag_from(second).is_some();
    let (first, second) = if is_reversed { (second, first) } else { (first, second) };
    let needed = first.origin().block.scope_with(&second.origin().block);
    let observed = second.event.observed.as_deref();
    let relevant = observed.filter(|observed| {
        needed > Scope::Cta || Rc::ptr_eq(&observed.flag.origin.block, &first.origin().block)
    });
    let by_flag = relevant.and_then(|observed| flag_remedy(first, second, observed, needed));
    by_flag.unwrap_or_else(|| {
        format!("{}{}", barrier_remedy(first, second, needed), further_hint(first, second))
    })
}

/// What may be missing if it is not a barrier.
fn further_hint(first: &Party, second: &Party) -> &'static str {
    let origins = [first, second].map(Party::origin);
    let is_one_launch = origins[0].block.is_in_launch_of(&origins[1].block);
    let is_parent = matches!(&origins[0].block.launch.subject, Subject::Kernel { program, .. } if program.launches_children);
    if is_one_launch && second.is_copy() && second.event.is_write && !first.event.is_write {
        ". If the read is meant to see the copy, wait for its group or its mbarrier instead"
    } else if is_one_launch
        && origins[0].line() == origins[1].line()
        && first.event.is_write != second.event.is_write
    {
        ". If the threads all update this word, use an atomic instead"
    } else if is_one_launch && first.event.scope().is_some() != second.event.scope().is_some() {
        ". Or make both accesses atomic, since only one is"
    } else if is_parent && !is_one_launch {
        ". If the second is a child grid, put `__syncthreads()` before its launch"
    } else {
        ""
    }
}

/// The remedy where one of the accesses has rules of its own.
fn special_access_remedy(first: &Party, second: &Party) -> Option<String> {
    let launches = [first, second].map(|party| &party.origin().block.launch);
    let is_one_launch = first.origin().block.is_in_launch_of(&second.origin().block);
    let [earlier, later] =
        if launches[0].start <= launches[1].start { [first, second] } else { [second, first] };
    let is_dependent = !is_one_launch
        && matches!(
            later.origin().block.launch.subject,
            Subject::Kernel { is_dependent: true, .. }
        );
    let needed = first.origin().block.scope_with(&second.origin().block);
    let scopes = [first, second].map(|party| party.event.scope());
    Some(
        if later.event.strength == Strength::NonCoherent
            && (is_dependent || is_one_launch)
            && earlier.event.is_write
        {
            format!(
                "The load at {} is `ld.global.nc`, which the compiler may move above any wait or \
                 barrier. Drop `__ldg`, or `const __restrict__`, for this data",
                later.origin().line()
            )
        } else if is_dependent {
            "The later kernel is a dependent launch, and has not waited for its predecessor. Call \
             `Predecessor::wait` or `cudaGridDependencySynchronize()` first"
                .to_owned()
        } else if second.event.strength == Strength::Async
            && !second.event.is_write
            && !first.is_copy()
            && is_one_launch
        {
            let hint = match needed {
                Scope::Cta => "",
                _ => ". A relaxed all-reduce or an exchange is no such barrier",
            };
            format!(
                "A bulk copy goes through the async proxy. After the write, and any barrier that \
                 follows it, call `fence_proxy_async()`{hint}"
            )
        } else if first.is_copy() {
            "The copy may still be in flight. Wait for its group or its mbarrier first, and then \
             synchronise with the thread that waited"
                .to_owned()
        } else if let [Some(first_scope), Some(second_scope)] = scopes {
            let narrow = if first_scope < needed { first } else { second };
            format!(
                "The atomic at {} has {} scope, which leaves out the other thread. Give it {} \
                 scope",
                narrow.origin().line(),
                name_of(first_scope.min(second_scope)),
                name_of(needed)
            )
        } else {
            return None;
        },
    )
}

/// The remedy if `observed` was meant to put `first` before `second`.
fn flag_remedy(
    first: &Party,
    second: &Party,
    observed: &Observation,
    needed: Scope,
) -> Option<String> {
    let flag = &observed.flag;
    let too_narrow = |what: &str, line: String, scope: Scope, other: &Party| {
        let place =
            if needed == Scope::Cluster || scope == Scope::Cta { "block" } else { "cluster" };
        format!(
            "The {what} at {line} has {} scope, but the {} is in another {place}. Give it {} scope",
            name_of(scope),
            other.role(),
            name_of(needed)
        )
    };
    let mut offered =
        observed.origin.block.domains(Scope::Gpu).filter_map(|(_, domain)| flag.clocks.get(domain));
    if offered.any(|released| first.is_in(released)) {
        let line = observed.origin.line();
        return Some(match observed.acquire {
            _ if observed.scope < needed => too_narrow("load", line, observed.scope, first),
            Some((scope, site)) if scope < needed => {
                too_narrow("fence", observed.origin.line_of(site), scope, first)
            }
            Some(_) => format!(
                "Only the thread that read the flag at {line} has acquired. Put `__syncthreads()` \
                 after its fence"
            ),
            None => format!(
                "The {} has no fence after it reads the flag at {line}. Put `__threadfence()` \
                 there, or make that load an acquire",
                second.role()
            ),
        });
    }
    let line = flag.origin.line();
    if !flag.origin.block.is_in_launch_of(&first.origin().block) {
        return None;
    }
    let is_same_block = Rc::ptr_eq(&flag.origin.block, &first.origin().block);
    let is_own =
        is_same_block && flag.origin.warp == first.origin().warp && flag.lanes & first.lane != 0;
    Some(match &flag.release {
        Some(fence) if first.is_in(&fence.clock) && fence.scope < needed => {
            too_narrow("fence", flag.origin.line_of(fence.site), fence.scope, second)
        }
        Some(fence) if first.is_in(&fence.clock) => {
            too_narrow("flag's write", line, flag.scope, second)
        }
        Some(_) if !is_same_block => return None,
        _ if is_own && first.origin().time > flag.origin.time => {
            format!(
                "The {} had already raised the flag, at {line}. Raise it afterwards",
                first.role()
            )
        }
        _ if is_same_block && !is_own && !first.is_in(&flag.known) => format!(
            "The flag at {line} was raised by {}, which had not waited for the {}. Put \
             `__syncthreads()` before it and its fence",
            flag.origin.thread(flag.lanes),
            first.role()
        ),
        _ if line.contains("(in platform.cuh:") => format!(
            "The call at {line} is relaxed, and orders no other memory. Use its ordered form, \
             such as `all_reduce` for `all_reduce_relaxed`"
        ),
        _ => format!(
            "The {} has no fence before the flag at {line}, which is relaxed and orders no other \
             memory. Put `__threadfence()` there, or make that operation a release",
            first.role()
        ),
    })
}

fn barrier_remedy(first: &Party, second: &Party, needed: Scope) -> &'static str {
    match needed {
        Scope::Cta if first.origin().warp == second.origin().warp => {
            "The threads are in one warp. Put `__syncwarp()` between the two"
        }
        Scope::Cta => "The threads are in one block. Put `__syncthreads()` between the two",
        Scope::Cluster => "The blocks are in one cluster. Put `cluster.sync()` between the two",
        _ if first.origin().block.is_in_launch_of(&second.origin().block) => {
            "Nothing orders the two blocks. Put a grid barrier or a signal between the accesses, \
             or use atomics"
        }
        _ => {
            "Nothing orders the two. Put them on one stream, or order them by an event or a signal"
        }
    }
}
