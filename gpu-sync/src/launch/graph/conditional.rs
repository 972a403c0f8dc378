//! Parts of a graph that its own kernels choose to run, or to run again.

use std::mem;

use super::builder::{Needs, invalid};
use super::node::NodeInfo;
use super::{GraphBuilder, Node};
use crate::driver::Branching;
use crate::error::Result;
use crate::primitives::condition::{Choice, Condition};
use crate::primitives::parameter::ConditionId;

const MAX_CASES: u32 = 1 << 16;

/// A conditional follows every earlier node, and every later node follows it. A body is built by a
/// closure, and may hold launches, groups, copies, fills, captured calls and other conditionals.
impl GraphBuilder {
    /// Makes a condition for one conditional. Each replay starts it at `initial`, and kernels that
    /// take it can set it.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) if an earlier call on this builder failed half
    /// way.
    pub fn condition<T: Choice>(&mut self, initial: T) -> Result<Condition<T>> {
        self.check_not_poisoned()?;
        let handle = self.stream.gpu().enter()?.create_condition(&mut self.raw, initial.into())?;
        let id = ConditionId { graph: self.id, handle };
        self.unused_conditions.insert(handle);
        Ok(Condition::new(id))
    }

    /// Runs `body` if the condition is true.
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let config = Blocks::new(1).threads(32);
    /// let exceeds = kernels.exceeds.plan(&stream, config)?;
    /// let mut x = stream.upload(&[12.0])?;
    /// let mut builder = stream.graph()?;
    /// let is_above = builder.condition(false)?;
    /// builder.launch(exceeds.call(&x, 10.0, &is_above))?;
    /// builder.if_then(&is_above, |body| body.fill(&mut x, 10.0).map(drop))?;
    /// builder.finish()?.replay()?;
    /// assert_eq!(stream.download(&x)?, [10.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) if the condition is another graph's, or another
    /// conditional uses it already. After an error of `body`'s own, the graph cannot be finished.
    pub fn if_then(
        &mut self,
        condition: &Condition<bool>,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Node> {
        let node = self.add_conditional(Branching::If, condition.id, vec!["then".into()])?;
        self.fill_body(node, 0, body)
    }

    /// Runs one of two bodies. `body` is called twice: with true to build the one that runs if the
    /// condition is true, and with false to build the other.
    ///
    /// # Errors
    ///
    /// As for [`if_then`](Self::if_then), or [`Error::Unsupported`](crate::Error::Unsupported) with
    /// a driver before CUDA 12.8.
    pub fn if_else(
        &mut self,
        condition: &Condition<bool>,
        mut body: impl FnMut(&mut Self, bool) -> Result<()>,
    ) -> Result<Node> {
        let node =
            self.add_conditional(Branching::If, condition.id, vec!["then".into(), "else".into()])?;
        self.fill_body(node, 0, |graph| body(graph, true))?;
        self.fill_body(node, 1, |graph| body(graph, false))
    }

    /// Runs `body` for as long as the condition is true. The body itself, and not a conditional
    /// within it, must have a kernel that takes the condition. That kernel ends the loop after a
    /// failure or a cancel.
    ///
    /// ```cpp
    /// __device__ void exceeds(Span<const float> x, float bound, Condition<bool> is_above) {
    ///   if (is_first_thread()) is_above.set(x[0] > bound);
    /// }
    /// ```
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let config = Blocks::new(1).threads(32);
    /// let scale = kernels.scale.plan(&stream, config)?;
    /// let exceeds = kernels.exceeds.plan(&stream, config)?;
    /// let mut x = stream.upload(&[40.0])?;
    /// let mut builder = stream.graph()?;
    /// let is_above = builder.condition(true)?;
    /// builder.while_loop(&is_above, |body| {
    ///     body.launch(scale.call(0.5, &mut x))?;
    ///     body.launch(exceeds.call(&x, 6.0, &is_above))?;
    ///     Ok(())
    /// })?;
    /// builder.finish()?.replay()?;
    /// assert_eq!(stream.download(&x)?, [5.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`if_then`](Self::if_then), or [`Error::Invalid`](crate::Error::Invalid) if no kernel
    /// takes the condition.
    pub fn while_loop(
        &mut self,
        condition: &Condition<bool>,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Node> {
        let node = self.add_conditional(Branching::While, condition.id, vec!["body".into()])?;
        self.fill_body(node, 0, |graph| {
            body(graph)?;
            let mut nodes =
                graph.nodes.iter().skip(node.index).filter(|node| node.body == graph.body);
            match nodes.any(|node| node.conditions.contains(&condition.id)) {
                true => Ok(()),
                false => Err(invalid(
                    "no kernel in a loop's body takes its condition, so it might never end",
                )),
            }
        })
    }

    /// Runs the body whose index the condition holds, if that is less than `cases`. `body` is
    /// called with each index, to build that body.
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let choose = kernels.choose.plan(&stream, Blocks::new(1).threads(32))?;
    /// let index = stream.upload(&[2])?;
    /// let mut taken = stream.zeroed(1)?;
    /// let mut builder = stream.graph()?;
    /// let branch = builder.condition(0)?;
    /// builder.launch(choose.call(&index, &branch))?; // Sets `branch` to `index[0]`.
    /// builder.switch(&branch, 3, |body, case| body.fill(&mut taken, 10 * case).map(drop))?;
    /// builder.finish()?.replay()?;
    /// assert_eq!(stream.download(&taken)?, [20]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`if_else`](Self::if_else), or [`Error::Invalid`](crate::Error::Invalid) for no cases
    /// or too many.
    pub fn switch(
        &mut self,
        condition: &Condition<u32>,
        cases: u32,
        mut body: impl FnMut(&mut Self, u32) -> Result<()>,
    ) -> Result<Node> {
        if !(1..=MAX_CASES).contains(&cases) {
            return Err(invalid(format!("a switch has {cases} cases, not 1 to {MAX_CASES}")));
        }
        let labels = (0..cases).map(|case| format!("case {case}")).collect();
        let node = self.add_conditional(Branching::Switch, condition.id, labels)?;
        (0..cases).try_fold(node, |_, case| self.fill_body(node, case, |graph| body(graph, case)))
    }

    fn add_conditional(
        &mut self,
        branching: Branching,
        condition: ConditionId,
        labels: Vec<String>,
    ) -> Result<Node> {
        if condition.graph != self.id || !self.unused_conditions.contains(&condition.handle) {
            return Err(invalid("a condition is another graph's, or steers a conditional already"));
        }
        let label = format!("{branching:?}").to_lowercase();
        let size = labels.len() as u32;
        if branching == Branching::Switch || size > 1 {
            self.stream.gpu().enter()?.require_driver(12080, "a graph's `if_else` or `switch`")?;
        }
        let conditional = (branching, condition.handle, size);
        let info = NodeInfo { label, ..NodeInfo::default() };
        let node = self.add(info, Needs::AllNodes, |cursor, info| {
            cursor.add(|current, graph, position| {
                let (node, first) = current.add_conditional(graph, position, conditional)?;
                info.bodies = (first..).zip(labels).collect();
                Ok(vec![node])
            })
        })?;
        self.unused_conditions.remove(&condition.handle);
        Ok(node)
    }

    fn fill_body(
        &mut self,
        node: Node,
        case: u32,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Node> {
        self.check_not_poisoned()?;
        let inner = self.nodes[node.index].bodies[case as usize].0;
        let outer = mem::replace(&mut self.body, inner);
        self.order.cut(None);
        // After a panic the builder stays in the body, where it cannot be finished.
        fill(self).inspect_err(|_| self.is_poisoned = true)?;
        // The closure may have caught such a panic, or swapped the builder for another.
        self.is_poisoned |= self.body != inner || self.id != node.graph;
        self.check_not_poisoned()?;
        self.body = outer;
        self.order.cut(Some(node.index));
        Ok(node)
    }
}
