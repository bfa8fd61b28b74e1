//! The shader of one pass. Rules that share it differ only in the few functions at its centre.

use super::rules::Rule;
use crate::kernels::fused::Steps;
use crate::lower::Kernel;
use crate::wgsl::{Shader, Stores, switch};

/// The elements that a packed pass moves at once.
pub(super) const RUN: usize = 4;
/// The elements that a lane asks for together, so that a GPU has enough on their way from memory.
const IN_FLIGHT: usize = 8;

/// Where in a walk the operands of a prologue start, and those of an epilogue.
pub(super) const PROLOGUE: usize = 4;
pub(super) const EPILOGUE: usize = 8;

/// What a pass merges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Terms,
    /// The states that an earlier pass left.
    States,
    /// Nothing, since the carried state is complete.
    Nothing,
}

/// What a pass stores for a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sink {
    State,
    Result,
    /// An element for each term.
    Row,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Folding {
    pub(super) rule: Rule,
    pub(super) source: Source,
    /// Whether it merges in the state that is carried over from other terms of the row.
    pub(super) resumes: bool,
    pub(super) sink: Sink,
    /// Whether it serves small jobs, which share shaders.
    pub(super) small: bool,
    /// Whether the terms are known to lie along one axis.
    pub(super) flat: bool,
    /// Whether it moves four elements of a word at a time. It then stores a state or a row.
    pub(super) packed: bool,
    pub(super) subgroups: bool,
    /// What makes its terms, and what becomes of its results.
    pub(super) prologue: Option<Steps>,
    pub(super) epilogue: Option<Steps>,
}

/// A job of a few elements should not leave most of a large workgroup idle.
pub(super) fn lanes(small: bool) -> usize {
    if small { 64 } else { 256 }
}

impl Kernel for Folding {
    fn family(&self) -> Option<u32> {
        let whole = self.source == Source::Terms && !self.resumes && self.sink != Sink::State;
        (self.small && whole && self.prologue.is_none() && self.epilogue.is_none())
            .then_some(self.sink as u32)
    }

    fn shader(cases: &[&Self]) -> Shader {
        let Self { source, resumes, sink, small, flat, packed, subgroups, .. } = *cases[0];
        let rules = || cases.iter().map(|case| case.rule);
        // A function that the pass never calls is left empty, since it would take time to compile.
        let by_rule = |called: bool, body: fn(Rule) -> String, nothing: &str| match called {
            true => switch("rule", rules().map(body)),
            false => format!("    return {nothing};\n"),
        };
        let wide = rules().any(|rule| rule.accumulator().size() == 8);
        let stored = |rule: Rule| if sink == Sink::State { 4 } else { rule.output.size() };
        let narrow = rules().any(|rule| stored(rule) < 4);
        // One byte and two are loaded alike, and four can be.
        let small_inputs = rules().any(|rule| rule.input.size() < 4);
        let loaded = |rule: Rule| match rule.input.size() {
            ..=4 if small_inputs => 2,
            size => size,
        };
        let (frame, combine) = match subgroups {
            true => (
                concat!(include_str!("frame.wgsl"), include_str!("subgroups.wgsl")),
                "combine_in_subgroups",
            ),
            false => (include_str!("frame.wgsl"), "combine"),
        };
        let ending = match sink {
            Sink::State if packed => include_str!("to_padded_state.wgsl"),
            Sink::State => include_str!("to_state.wgsl"),
            Sink::Result => include_str!("to_result.wgsl"),
            Sink::Row => include_str!("to_row.wgsl"),
        };
        let (stores, load, store) = match packed {
            true => (
                Stores::Quads,
                "    let it = load_quad(address); return Run(it.xx, it.yy, it.zz, it.ww);\n".into(),
                "    store_quad(address, vec4(bits[0].x, bits[1].x, bits[2].x, bits[3].x));\n"
                    .into(),
            ),
            false => (
                if narrow { Stores::Bytes } else { Stores::Words },
                by_size(rules().map(loaded), "return Run(load_bytes#(address));"),
                by_size(rules().map(stored), "store_bytes#(address, bits[0]);"),
            ),
        };
        let run = if packed { RUN } else { 1 };
        let (mut source_text, mut starts) = (frame.to_owned(), String::new());
        let mut fuse = |steps: &Option<Steps>, name: &str, first: usize, own: &str| {
            source_text += &steps.as_ref()?.wgsl(name, packed);
            starts += &format!(
                "    let {name}_starts = read_starts(&at, walk_offsets(rows, {first}u, seat.row));\n    \
                 let {name}_steps = four_words(terms.last + {}u);\n",
                first + 1
            );
            let offsets = format!("fused_offsets(terms, {first}u, {name}_steps, index)");
            Some(format!("{name}({name}_starts, {offsets}, {name}_steps, {own})"))
        };
        let first_step = fuse(&cases[0].prologue, "prologue", PROLOGUE, "Run()");
        let last_step = fuse(&cases[0].epilogue, "epilogue", EPILOGUE, "results");
        Shader::new(source_text, lanes(small), stores)
            .with("$SINK", ending)
            .with("$STARTS", starts)
            .with(
                "$FIRST_STEP",
                first_step.unwrap_or("load(plus(x, row.x + offsets.x), sizes.x)".into()),
            )
            .with("$LAST_STEP", last_step.unwrap_or("results".into()))
            .with("$COMBINE", combine)
            .with("$SLOTS", rules().map(Rule::slots).max().unwrap_or(1))
            .with("$SLOT_BYTES", if wide { 8 } else { 4 })
            .with("$WIDE", wide)
            .with("$RUN", run)
            .with("$BATCH", if small && source != Source::States { 1 } else { IN_FLIGHT / run })
            .with("$FLAT", flat)
            .with("$READS_TERMS", source == Source::Terms)
            .with("$READS_STATES", source == Source::States)
            .with("$RESUMES", resumes)
            .with("$PAIRS", rules().any(|rule| rule.kind.pairs()))
            .with("$INPUTS", rules().map(|rule| rule.kind.inputs()).max().unwrap_or(1))
            .with("$LOAD", load)
            .with("$STORE", store)
            .with("$TERM", by_rule(source == Source::Terms, Rule::term, "State()"))
            .with("$MERGE", by_rule(true, Rule::merge, ""))
            .with("$RESULT", by_rule(sink != Sink::State, Rule::result, "state"))
            .with("$SPREAD", by_rule(sink == Sink::Row, Rule::spread, "a"))
    }
}

/// Runs the statement with the value of `size`, which is among `sizes`, in place of its `#`.
fn by_size(sizes: impl Iterator<Item = usize> + Clone, statement: &str) -> String {
    let present = [8, 4, 2, 1].into_iter().filter(|&size| sizes.clone().any(|it| it == size));
    let mut present = present.peekable();
    let mut text = String::from("    ");
    while let Some(size) = present.next() {
        let statement = statement.replace('#', &size.to_string());
        text += &match present.peek() {
            Some(_) => format!("if size == {size}u {{ {statement} }} else "),
            None => format!("{{ {statement} }}\n"),
        };
    }
    text
}
