//! A team of lanes for each element of the output, for products that are bound by memory or by the
//! cost of a dispatch.

use ndkeel_core::{BlockFormat, DType, Result};

use super::contraction::Contraction;
use super::last_step;
use crate::kernels::quantized;
use crate::kernels::teams::Teams;
use crate::lower::{Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Recipe, Shader, Stores, name, slowness, switch};

/// The most terms that a lane adds up one after another.
const DEPTH: usize = 512;
/// The most terms in one pass. A full workgroup takes them at a quarter of that depth.
pub(super) const LONGEST: usize = 1 << 15;
/// A typical team for a long sum.
pub(super) const LANES_PER_OUTPUT: usize = 16;

/// The quantised weights that a lane takes at a time, which share a scale in every format.
const WEIGHTS: usize = 16;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Dots {
    factors: [DType; 2],
    recipe: Recipe,
    image: bool,
    format: Option<BlockFormat>,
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
    let (outputs, mut terms) = (contraction.output_walk(last, |_| true), contraction.term_walk());
    let image = contraction.image.is_some();
    let paired = !small && !image && can_pair(contraction, &outputs, &terms);
    if paired {
        terms.restep(0, terms.len() / 2, 2);
    }
    let (format, each) =
        (contraction.format, if contraction.format.is_some() { WEIGHTS } else { 1 });
    if format.is_some() {
        terms.restep(0, terms.len() / each, each);
    }
    let teams = Teams::new(lanes(small), &outputs, &terms, 1)?;
    // The sums of a small job are short, and its neighbours in the dispatch keep the device busy.
    let teams = if small { teams.alone() } else { teams.grown_to_depth(DEPTH / each) };
    let factors = contraction.factors.map(Operand::dtype);
    let kernel = Dots { factors, recipe: recipe.clone(), image, format, paired, small };
    let task = contraction.record(lowering.task(kernel, teams.groups()), last);
    task.effort(lanes(small), 2 * each * teams.depth() * slowness(factors[0]));
    teams.record(task).walk(&outputs).walk(&terms);
    Ok(())
}

fn can_pair(contraction: &Contraction<'_>, outputs: &Walk, terms: &Walk) -> bool {
    let sizes = contraction.factors.map(|factor| factor.dtype().size());
    let in_words = |k: usize| {
        terms.stride(k, 0) == sizes[k] as isize
            && contraction.factors[k].is_aligned(4)
            && (0..outputs.rank()).all(|axis| outputs.stride(k, axis) % 4 == 0)
    };
    sizes[1] == 2 && terms.len().is_multiple_of(2) && in_words(0) && in_words(1)
}

impl Dots {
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
        let (sum, decoder) = match self.format {
            Some(format) => (include_str!("dots_of_blocks.wgsl"), quantized::decoder(format)),
            None => (include_str!("dots_of_elements.wgsl"), String::new()),
        };
        let template = [include_str!("dots.wgsl"), sum, &decoder].concat();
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
