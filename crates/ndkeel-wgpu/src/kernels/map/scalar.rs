//! One element to a lane, through any views.
//!
//! Recipes that share this shader differ only in the function at its centre. The loads and stores
//! around that are common to all, so the shader stays small however many it has.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::operand_dtypes;
use crate::lower::{Kernel, Lowering, Operand, Walk};
use crate::wgsl::{Recipe, Shader, Stores, switch};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Elementwise {
    pub(super) recipe: Recipe,
    /// Whether it serves small jobs, which share shaders.
    pub(super) small: bool,
}

/// A job of a few elements should not leave most of a large workgroup idle.
fn lanes(small: bool) -> usize {
    if small { 64 } else { 256 }
}

pub(super) fn lower(
    lowering: &mut Lowering<'_>,
    recipe: &Recipe,
    operands: &[Operand],
    walk: &Walk,
    small: bool,
) {
    let kernel = Elementwise { recipe: recipe.clone(), small };
    let task = lowering.task(kernel, walk.len().div_ceil(lanes(small)));
    task.effort(lanes(small), recipe.accesses()).word(walk.len()).walk(walk);
    for operand in operands {
        task.address(operand).word(operand.dtype().size());
    }
}

impl Kernel for Elementwise {
    /// A shared shader costs each job what its worst case needs, so recipes that need atomics or
    /// many registers stay apart from those that do not.
    fn family(&self) -> Option<u32> {
        let outputs = self.recipe.outputs.len();
        let narrow = operand_dtypes(&self.recipe).take(outputs).any(|dtype| dtype.size() < 4);
        let class = || 2 * u32::from(narrow) + u32::from(self.recipe.is_costly());
        self.small.then(|| 4 * outputs as u32 + class())
    }

    fn clan(&self) -> Option<u32> {
        self.small.then_some(0)
    }

    fn shader(cases: &[&Self]) -> Shader {
        let outputs = |case: &Self| case.recipe.outputs.len();
        let counts: BTreeSet<_> = cases.iter().map(|case| outputs(case)).collect();
        let (mut source, mut calls) = (String::new(), Vec::new());
        for &count in &counts {
            let own = (0..cases.len()).filter(|&number| outputs(cases[number]) == count);
            let tests: Vec<_> = own.map(|number| format!("case_of(task) == {number}u")).collect();
            let test = if counts.len() == 1 { "true".into() } else { tests.join(" || ") };
            calls.push(format!("if {test} {{ run{count}(task, index, at); }}"));
            source += &function(cases, count);
        }
        for (number, case) in cases.iter().enumerate() {
            source += &case.recipe.function(&format!("recipe{number}"));
        }
        let stores =
            |case: &&Self| operand_dtypes(&case.recipe).take(outputs(case)).map(Stores::of).max();
        let stores = cases.iter().filter_map(stores).max().unwrap_or(Stores::Words);
        Shader::new(include_str!("scalar.wgsl"), lanes(cases[0].small), stores)
            .with("$CALLS", calls.join(" else "))
            .with("$FUNCTIONS", source)
    }
}

/// The function that runs those of the cases that have so many outputs.
fn function(cases: &[&Elementwise], outputs: usize) -> String {
    let is_own = |case: &Elementwise| case.recipe.outputs.len() == outputs;
    let own: Vec<_> = cases.iter().filter(|case| is_own(case)).collect();
    // For each operand, the element sizes that it has in the cases that have it.
    let mut sizes: Vec<Vec<usize>> = Vec::new();
    for (k, dtype) in own.iter().flat_map(|case| operand_dtypes(&case.recipe).enumerate()) {
        sizes.resize(sizes.len().max(k + 1), Vec::new());
        sizes[k].push(dtype.size());
    }

    let (mut loads, mut stores) = (String::new(), String::new());
    for (k, sizes) in sizes.iter().enumerate() {
        let (quad, part) = (k / 4, k % 4);
        if part == 0 {
            let _ = writeln!(loads, "    let offsets{quad} = walk_offsets(walk, {k}u, index);");
        }
        let _ = writeln!(loads, "    let at{k} = plus(operand(at, {k}u), offsets{quad}[{part}]);");
        if k < outputs {
            stores += &by_size(k, sizes, |size| format!("store_bytes{size}(at{k}, results[{k}]);"));
            continue;
        }
        // One byte and two are loaded alike.
        let sizes: Vec<_> = sizes.iter().map(|&size| size.max(2)).collect();
        let load = by_size(k, &sizes, |size| format!("in{k} = load_bytes{size}(at{k});"));
        let present = match sizes.len() == own.len() {
            true => "true".to_owned(),
            false => format!("{}u < walk.pitch", k + 1),
        };
        let _ = writeln!(loads, "    var in{k} = vec2(0u);\n    if {present} {{\n{load}    }}");
    }

    let calls = cases.iter().enumerate().map(|(number, case)| {
        let inputs = (0..case.recipe.inputs.len()).map(|k| format!("in{}", outputs + k));
        let call = format!("results = recipe{number}({});", inputs.collect::<Vec<_>>().join(", "));
        if is_own(case) { call } else { String::new() }
    });
    format!(
        "fn run{outputs}(task: u32, index: u32, start: u32) {{\n    var at = start;\n    \
         let walk = read_walk(&at);\n{loads}    var results: array<vec2<u32>, {outputs}>;\n{}{stores}}}\n",
        switch("case_of(task)", calls),
    )
}

/// Statements that run the one for operand `k`'s size, which is among `sizes`.
fn by_size(k: usize, sizes: &[usize], statement: impl Fn(usize) -> String) -> String {
    let mut present = [1, 2, 4, 8].into_iter().filter(|size| sizes.contains(size)).peekable();
    let mut text = String::from("    ");
    while let Some(size) = present.next() {
        let _ = match present.peek() {
            Some(_) => {
                write!(text, "if operand_size(at, {k}u) <= {size}u {{ {} }} else ", statement(size))
            }
            None => writeln!(text, "{{ {} }}", statement(size)),
        };
    }
    text
}
