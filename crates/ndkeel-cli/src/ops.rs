//! `ndkeel ops`: the catalogue, as a list, as JSON, or as the op reference in the manual.

use ndkeel::Composed;
use ndkeel::ops::{Kind, Op};
use ndkeel_core::{DType, DTypeSet};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the op reference in Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

/// Groups of dtypes that have a name, the widest first.
const GROUPS: [(DTypeSet, &str); 5] = [
    (DTypeSet::ANY, "any"),
    (DTypeSet::NUMBERS, "numbers"),
    (DTypeSet::FLOATS, "floats"),
    (DTypeSet::INTEGERS, "integers"),
    (DTypeSet::SIGNED, "signed integers"),
];

const PREFACE: &str = "\
# Op reference

Each op is shown as `ndkeel eval` and `Runtime::call` take it. *Dtypes* are those that its first
operand may have, or its result if it has no operand: *floats* are float16, bfloat16, float32 and
float64, and *numbers* are all but bool. An op's family and *number* never change, so packed surfaces
and helpers can refer to them.
";

const COMPOSED: &str = "
## composed

These are made of the ops above. They have no number: plans, helpers and packed surfaces see their parts.

| Op | Result |
|---|---|
";

const ONNX: &str = "
## ONNX operators

[A model](onnx.md) may use these:

";

pub(crate) fn report(options: &Options) -> String {
    if options.json {
        let composed = |it: Composed| json!({"name": it.name(), "family": "composed", "signature": it.signature(), "summary": it.summary()});
        format!(
            "{:#}\n",
            Op::all().map(description).chain(Composed::all().map(composed)).collect::<Value>()
        )
    } else if options.markdown {
        markdown()
    } else {
        let row = |op: Op| format!("{:13} {:21} {}\n", op.family(), dtypes(op), signature(op));
        let composed = |it: Composed| format!("{:13} {:21} {}\n", "composed", "", it.signature());
        Op::all().map(row).chain(Composed::all().map(composed)).collect()
    }
}

fn description(op: Op) -> Value {
    json!({
        "name": op.name(),
        "family": op.family().name(),
        "number": op.number(),
        "code": op.code(),
        "dtypes": op.dtypes().iter().map(DType::name).collect::<Value>(),
        "signature": signature(op),
        "summary": op.summary(),
    })
}

fn markdown() -> String {
    let mut page = PREFACE.to_owned();
    for ops in Op::all().collect::<Vec<_>>().chunk_by(|a, b| a.family() == b.family()) {
        let family = ops[0].family();
        page += &format!("\n## {family} (family {})\n\n", family as u8);
        page += "| Number | Op | Dtypes | Result |\n|---|---|---|---|\n";
        for &op in ops {
            let (signature, summary) = (signature(op), op.summary().replace('|', "\\|"));
            page += &format!("| {} | `{signature}` | {} | {summary} |\n", op.number(), dtypes(op));
        }
    }
    page += COMPOSED;
    for op in Composed::all() {
        page += &format!("| `{}` | {} |\n", op.signature(), op.summary());
    }
    page + ONNX + &ndkeel_onnx::operators().join(", ") + ".\n"
}

fn signature(op: Op) -> String {
    let params = op.params().iter().filter(|param| param.kind() != Kind::Fixed);
    format!("{op}({})", params.map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

/// The op's dtypes, with whole groups under their names.
fn dtypes(op: Op) -> String {
    let mut left: Vec<DType> = op.dtypes().iter().collect();
    let mut words = Vec::new();
    for (group, name) in GROUPS {
        if group.iter().all(|dtype| left.contains(&dtype)) {
            left.retain(|&dtype| !group.contains(dtype));
            words.push(name);
        }
    }
    words.extend(left.into_iter().map(DType::name));
    words.join(", ")
}
