//! The manual's op reference: the command's own, with each op's Rust signature from the facade's source.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use ndkeel::Op;

use super::Shell;

const WRITE: &str = "NDKEEL_WRITE_REFERENCE=1 cargo test -p ndkeel-cli reference";

const ARGUMENTS: &str = "
In Rust, `x` is a `Tensor`, `rt` a `Runtime` and `model` a [`Word2Vec`](examples.md#word-vectors). A
method gives a `Result<Tensor>` unless it shows another type. `cargo doc -p ndkeel --open` has the rest.

| Argument | Takes |
|---|---|
| `impl Operand` | A tensor, a number, or a [parameter](tensors.md#parameters-and-free-extents) |
| `impl Axes` | `-1`, `[0, 2]`, or `..` for all; in `Keep(..)` to keep them |
| `impl Sizes`, `impl SignedSizes` | `[2, 3]`, or a tuple of numbers and free extents; the latter also −1 |
| `impl Pair` | `2`, or `[down, across]` |
| `Conv` | `Conv::new().stride(2).padding(1).dilation(1).groups(1)` |
| `&Sliding` | The same with a list for each: `&Sliding::new().stride([2, 2]).ceil_mode(true)` |
| `Filter` | `Filter::new(Interpolation::Linear).antialias(true)` |
| `Padding` | `Edge`, `Reflect`, `Symmetric` or `Wrap` |

With a `window`, attention is `x.sliding_attention(key, value, mask, window, scale)`.
";

/// The ops whose method has another name.
const RENAMED: [(&str, &str); 10] = [
    ("asarray", "tensor"),
    ("matrix_transpose", "t"),
    ("where", "select"),
    ("dequantize", "astype"),
    ("quantized_linear", "linear"),
    ("conv1d", "conv"),
    ("conv3d", "conv"),
    ("conv_transpose1d", "conv_transpose"),
    ("conv_transpose2d", "conv_transpose"),
    ("conv_transpose3d", "conv_transpose"),
];

/// Where the methods are, and what the page calls their receiver.
const SOURCES: [(&str, &str); 4] =
    [("creation.rs", "rt"), ("tensor", "x"), ("composed", "x"), ("word2vec", "model")];

#[test]
fn the_op_reference_is_current() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut methods = HashMap::new();
    for (source, receiver) in SOURCES {
        read_methods(&crates.join("ndkeel/src").join(source), receiver, &mut methods);
    }
    let plain = Shell::new().succeed(&["ops", "--markdown"]).stdout;
    let (preface, tables) = plain.split_at(plain.find("\n## ").unwrap());
    let tables: String = tables.lines().map(|line| with_rust(line, &methods) + "\n").collect();
    let page = format!("<!-- Generated: {WRITE} -->\n\n{preface}{ARGUMENTS}{tables}");

    let path = crates.join("../docs/ops.md");
    if std::env::var_os("NDKEEL_WRITE_REFERENCE").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "docs/ops.md is stale: {WRITE}");
}

fn read_methods(path: &Path, receiver: &str, methods: &mut HashMap<String, String>) {
    if path.is_dir() {
        for entry in path.read_dir().unwrap() {
            read_methods(&entry.unwrap().path(), receiver, methods);
        }
        return;
    }
    for rest in fs::read_to_string(path).unwrap().split("pub fn ").skip(1) {
        let head = rest.split_once(" {").unwrap().0.split_whitespace().collect::<Vec<_>>();
        let head = head.join(" ").replace("( ", "(").replace(", )", ")").replace("Self", "Tensor");
        // The others belong to the types of settings.
        if !head.contains("-> Result") {
            continue;
        }
        let head = head.trim_end_matches(" -> Result<Tensor>").replace("<E>", "");
        let head = head.replace("crate::", "");
        let name = head.split(['(', '<']).next().unwrap().to_owned();
        let call = match head.split_once("&self") {
            Some((name, rest)) => format!("{receiver}.{name}{}", rest.trim_start_matches(", ")),
            None => format!("Tensor::{head}"),
        };
        assert_eq!(methods.insert(name, call), None, "two methods have one name");
    }
}

/// Gives a table's row the Rust signature of its op, below the signature that it has.
fn with_rust(line: &str, methods: &HashMap<String, String>) -> String {
    let Some(signature) = line.split('`').nth(1).filter(|_| line.starts_with('|')) else {
        return line.replace("| Op |", "| By name, and in Rust |");
    };
    let name = signature.split_once('(').unwrap().0;
    let method = RENAMED.iter().find(|row| row.0 == name).map_or(name, |row| row.1);
    let rust = methods.get(method).cloned().unwrap_or_else(|| elementwise(name));
    line.replacen(&format!("`{signature}`"), &format!("`{signature}`<br>`{rust}`"), 1)
}

/// The signature that the facade's macro gives a row of the table of formulas.
fn elementwise(name: &str) -> String {
    macro_rules! names {
        ($(#[doc = $doc:literal] $family:ident $number:literal $constant:ident
            $name:ident $params:tt $(-> $test:ident)?: $dtypes:ident $bodies:tt)*) => {
            [$(stringify!($name)),*]
        };
    }
    assert!(ndkeel::ops::elementwise_table!(names).contains(&name), "{name} has no method");
    let params = Op::named(name).unwrap().params()[1..].iter();
    let params: Vec<_> = params.map(|param| format!("{}: impl Operand", param.name())).collect();
    format!("x.{name}({})", params.join(", "))
}
