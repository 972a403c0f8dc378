//! One launch of an executable graph, and how far it has come.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use fastrand::Rng;

use super::engines::Engines;
use super::grid::Grid;
use crate::base::{Handle, Signal};
use crate::device::memory::Batch;
use crate::device::objects::{Control, ControlKind, Executable, Launch, Plan, Task};
use crate::execution::{Conditions, Fault};

#[derive(Debug)]
pub(crate) struct Replay {
    root: Pass,
    scope: Scope,
}

/// What all the passes of a replay share.
#[derive(Debug)]
struct Scope {
    launches: Arc<BTreeMap<Handle, Launch>>,
    conditions: Arc<Conditions>,
    rng: Rng,
}

/// One time through a plan.
#[derive(Debug)]
struct Pass {
    plan: Arc<Plan>,
    /// For each step, how many of those that it follows have yet to end.
    unmet: Vec<usize>,
    ready: Vec<usize>,
    active: Vec<(usize, Activity)>,
}

/// What is left of a step that has begun.
#[derive(Debug)]
enum Activity {
    Over,
    Await(Signal),
    Values(Batch),
    Once(Pass),
    Loop { condition: u64, body: Pass },
}

impl Replay {
    pub(crate) fn new(executable: &Executable, seed: u64) -> Self {
        let scope = Scope {
            launches: Arc::clone(&executable.launches),
            conditions: Arc::new(Conditions::new(&executable.conditions)),
            rng: Rng::with_seed(seed),
        };
        Self { root: Pass::new(&executable.plan), scope }
    }

    pub(super) fn branches(&self) -> usize {
        self.root.plan.branches
    }

    /// Begins every node that can begin, and tells whether all have ended.
    pub(super) fn advance(&mut self, engines: &mut Engines) -> Result<bool, Fault> {
        self.root.advance(&mut self.scope, engines)
    }
}

impl Pass {
    fn new(plan: &Arc<Plan>) -> Self {
        let unmet: Vec<_> = plan.steps.iter().map(|step| step.dependencies).collect();
        let ready = (0..unmet.len()).filter(|&step| unmet[step] == 0).collect();
        Self { plan: Arc::clone(plan), unmet, ready, active: Vec::new() }
    }

    fn advance(&mut self, scope: &mut Scope, engines: &mut Engines) -> Result<bool, Fault> {
        for (step, activity) in mem::take(&mut self.active) {
            self.pursue(step, activity, scope, engines)?;
        }
        while !self.ready.is_empty() {
            // The driver promises no order among parallel nodes, so the seed picks one.
            let step = self.ready.swap_remove(scope.rng.usize(..self.ready.len()));
            let activity = scope.begin(&self.plan.steps[step].task, engines)?;
            self.pursue(step, activity, scope, engines)?;
        }
        Ok(self.active.is_empty())
    }

    fn pursue(
        &mut self,
        step: usize,
        mut activity: Activity,
        scope: &mut Scope,
        engines: &mut Engines,
    ) -> Result<(), Fault> {
        if !activity.advance(scope, engines)? {
            self.active.push((step, activity));
            return Ok(());
        }
        for &successor in &self.plan.steps[step].successors {
            self.unmet[successor] -= 1;
            self.ready.extend((self.unmet[successor] == 0).then_some(successor));
        }
        Ok(())
    }
}

impl Scope {
    fn begin(&mut self, task: &Task, engines: &mut Engines) -> Result<Activity, Fault> {
        Ok(match task {
            Task::Kernel { node, is_leaf } => {
                let (launch, conditions) = (self.launches[node].clone(), self.conditions.clone());
                let grid = Grid::new(launch, self.rng.u64(..), Signal::fired(), Some(conditions));
                let own_end = grid.ended.signal.clone();
                let family_end = engines.launch(grid)?;
                // Driver 580 forgets the descendants of a kernel that nothing follows.
                Activity::Await(if *is_leaf { own_end } else { family_end })
            }
            Task::Transfer(transfer) => engines.transfer(transfer).map(|()| Activity::Over)?,
            Task::Values(batch) => Activity::Values(batch.clone()),
            Task::Child(plan) => Activity::Once(Pass::new(plan)),
            &Task::Conditional(Control { kind, condition }, ref bodies) => {
                let value = self.conditions.get(condition);
                let chosen = match kind {
                    ControlKind::If | ControlKind::While => usize::from(value == 0),
                    ControlKind::Switch => value as usize,
                };
                match bodies.get(chosen).map(Pass::new) {
                    None => Activity::Over,
                    Some(body) if kind == ControlKind::While => Activity::Loop { condition, body },
                    Some(body) => Activity::Once(body),
                }
            }
        })
    }
}

impl Activity {
    /// Tells whether the step has ended.
    fn advance(&mut self, scope: &mut Scope, engines: &mut Engines) -> Result<bool, Fault> {
        match self {
            Self::Over => Ok(true),
            Self::Await(signal) => Ok(signal.has_fired()),
            Self::Values(batch) => engines.run_batch(batch),
            Self::Once(pass) => pass.advance(scope, engines),
            Self::Loop { condition, body } => {
                // A body with no kernel ends at once, and looping on it would hold up the device.
                for _ in 0..2 {
                    if !body.advance(scope, engines)? {
                        return Ok(false);
                    }
                    if scope.conditions.get(*condition) == 0 {
                        return Ok(true);
                    }
                    *body = Pass::new(&body.plan);
                }
                engines.come_back();
                Ok(false)
            }
        }
    }
}
