//! A picture of a graph, for Graphviz.

use std::fmt::{self, Write};

use super::Graph;

impl Graph {
    /// Its nodes and edges in the DOT language. Each body of a conditional is a cluster.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.zeroed::<u32>(1)?;
    /// let mut builder = stream.graph()?;
    /// builder.fill(&mut x, 1)?;
    /// builder.fill(&mut x, 2)?;
    /// assert!(builder.finish()?.to_dot().contains("n0 -> n1"));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[doc(alias = "cuGraphDebugDotPrint")]
    pub fn to_dot(&self) -> String {
        let mut text = String::from("digraph {\n");
        let mut members =
            vec![Vec::new(); 1 + self.nodes.iter().map(|node| node.bodies.len()).sum::<usize>()];
        for (index, node) in self.nodes.iter().enumerate() {
            members[node.body].push(index);
        }
        // Writing to a string cannot fail.
        let _ = self.write_body(&mut text, &members, 0, 1);
        text + "}\n"
    }

    /// `members` has the nodes of each body. Labels are identifiers and our own words,
    /// so they need no escaping.
    fn write_body(
        &self,
        text: &mut String,
        members: &[Vec<usize>],
        body: usize,
        depth: usize,
    ) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for &index in &members[body] {
            let node = &self.nodes[index];
            let shape = if node.bodies.is_empty() { "box" } else { "diamond" };
            writeln!(text, "{indent}n{index} [label=\"{}\", shape={shape}]", node.label)?;
            for earlier in self.order.predecessors(index).iter().rev() {
                writeln!(text, "{indent}n{earlier} -> n{index}")?;
            }
            for &(inner, ref label) in &node.bodies {
                writeln!(text, "{indent}subgraph cluster_{inner} {{\n{indent}  label=\"{label}\"")?;
                self.write_body(text, members, inner, depth + 1)?;
                writeln!(text, "{indent}}}")?;
                for &first in &members[inner] {
                    if self.order.predecessors(first).is_empty() {
                        writeln!(text, "{indent}n{index} -> n{first} [style=dashed]")?;
                    }
                }
            }
        }
        Ok(())
    }
}
