//! A team of lanes for each element of the output, for products that are bound by memory or by the
//! cost of a dispatch.

use ndkeel_core::{DType, Result};

use super::contraction::Contraction;
use super::last_step;
use crate::kernels::teams::Teams;
use crate::lower::{Kernel, Lowering, Operand};
use crate::wgsl::{Recipe, Shader, Stores, name, slowness, switch};

/// The most terms that a lane adds up one after another.
const DEPTH: usize = 512;
/// The most terms in one pass. A full workgroup takes them at a quarter of that depth.
pub(super) const LONGEST: usize = 1 << 15;
/// A typical team for a long sum.
pub(super) const LANES_PER_OUTPUT: usize = 16;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Dots {
    factors: [DType; 2],
    recipe: Recipe,
    image: bool,
    /// Whether it takes two terms at a time, as the second factor has two in each word.
    paired: bool,
    /// Whether it serves small jobs, which share shaders.
    small: bool,
}

fn lanes(small: bool) -> usize {
    if small { 64 } else { 256 }
}

pub(super) fn lower(
    lowering: &mut Lowering<'_>,
    contraction: &Contraction<'_>,
    (recipe, last): (&Recipe, &[Operand]),
    small: bool,
) -> Result<()> {
    let kernel = Dots::new(lowering, contraction, recipe, small);
    let (outputs, mut terms) = (contraction.output_walk(last, |_| true), contraction.term_walk());
    if kernel.paired {
        terms.restep(0, terms.len() / 2, 2);
    }
    let teams = Teams::new(lanes(small), &outputs, &terms, 1)?;
    // The sums of a small job are short, and its neighbours in the dispatch keep the device busy.
    let teams = if small { teams.alone() } else { teams.grown_to_depth(DEPTH) };
    let accesses = 2 * teams.depth() * slowness(kernel.factors[0]);
    let task = contraction.record(lowering.task(kernel, teams.groups()), last);
    teams.record(task.effort(lanes(small), accesses)).walk(&outputs).walk(&terms);
    Ok(())
}

fn can_pair(contraction: &Contraction<'_>) -> bool {
    let terms = contraction.term_walk();
    let sizes = contraction.factors.map(|factor| factor.dtype().size());
    let in_words = |k: usize| {
        terms.stride(k, 0) == sizes[k] as isize
            && contraction.factors[k].stays_aligned(4)
            && contraction.outputs.iter().all(|axis| axis.strides[k] % 4 == 0)
    };
    sizes[1] == 2 && terms.len().is_multiple_of(2) && in_words(0) && in_words(1)
}

impl Dots {
    pub(super) fn new(
        lowering: &mut Lowering<'_>,
        contraction: &Contraction<'_>,
        recipe: &Recipe,
        small: bool,
    ) -> Self {
        let (factors, image) =
            (contraction.factors.map(Operand::dtype), contraction.image.is_some());
        let paired = lowering.holds("paired dots", !small && !image && can_pair(contraction));
        Self { factors, recipe: recipe.clone(), image, paired, small }
    }

    fn output(&self) -> DType {
        self.recipe.dtype(self.recipe.outputs[0])
    }

    /// Its functions, with `number` at the end of their names.
    fn functions(&self, number: usize) -> String {
        let [a, b] = self.factors.map(|dtype| dtype.size() << usize::from(self.paired));
        let markers = [
            ("$N", number.to_string()),
            ("$SUM", name(self.recipe.inputs[0]).to_owned()),
            ("$BATCH", if self.small { "1" } else { "4" }.to_owned()),
            ("$TEAMS", (!self.small).to_string()),
            ("$IMAGE", self.image.to_string()),
            ("$PAIRED", self.paired.to_string()),
            ("$A_BYTES", a.to_string()),
            ("$B_BYTES", b.to_string()),
            ("$A", name(self.factors[0]).to_owned()),
            ("$B", name(self.factors[1]).to_owned()),
            ("$OUT", self.output().size().to_string()),
        ];
        let template = include_str!("dots.wgsl").to_owned();
        let dots = markers.iter().fold(template, |text, (marker, it)| text.replace(marker, it));
        dots + &last_step::wgsl(&self.recipe, &format!("last_step{number}"))
    }
}

impl Kernel for Dots {
    fn family(&self) -> Option<u32> {
        self.small.then_some(0)
    }

    fn shader(cases: &[&Self]) -> Shader {
        let calls = (0..cases.len()).map(|number| format!("dots{number}(task, group, lane);"));
        let functions = cases.iter().enumerate().map(|(number, case)| case.functions(number));
        let source = format!(
            "{}var<workgroup> exchange: array<vec2<u32>, LANES>;\n\
             fn run(task: u32, group: u32, lane: u32) {{\n{}}}\n{}",
            include_str!("problem.wgsl"),
            switch("case_of(task)", calls),
            functions.collect::<String>(),
        );
        let stores = cases.iter().map(|case| Stores::of(case.output())).max();
        Shader::new(source, lanes(cases[0].small), stores.unwrap_or(Stores::Words))
    }
}
