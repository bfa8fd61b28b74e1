//! Rewrites that find a layer in the primitives that spell it, and put its one op there.
//!
//! Each rule looks back from a node. What it no longer needs, the planner drops.

mod layers;
mod origins;

use ndkeel_core::Result;

use self::origins::Origins;
use crate::Recording;

impl Recording {
    /// Replaces attention, layer norm, RMS norm, GELU and SiLU that were written out in primitives
    /// by their own ops.
    ///
    /// Unlike fusion, this changes how results round, and a query that may attend to nothing gives
    /// zeros where a softmax gives NaN. So it happens only when asked for.
    pub fn simplify(&mut self) -> Result<()> {
        let origins = Origins::of(&self.graph);
        self.graph.rewrite(|graph, node| {
            let &[output] = node.outputs() else { return Ok(false) };
            let Some(mut layer) = layers::RULES.iter().find_map(|rule| rule(&origins, output))
            else {
                return Ok(false);
            };
            // The op's shape rule has the last word: operands that broadcast otherwise are no match.
            let written = layer
                .finish(graph)
                .and_then(|()| graph.write(layer.op, &[output], &layer.inputs, layer.args.args()));
            Ok(written.is_ok())
        })
    }
}
