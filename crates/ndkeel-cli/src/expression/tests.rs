use super::Operator::{Add, Matmul, Subtract};
use super::StackOp::{Binary, Call, Float, Integer, Keyword, List, Name, Negate, Text};
use super::*;

fn refusal(source: &str) -> String {
    parse(source).unwrap_err().to_string()
}

#[test]
fn operators_bind_as_in_python() {
    let steps = [Name("a"), Negate, Name("b"), Binary(Matmul), Name("c"), Binary(Subtract)];
    assert_eq!(parse("-a @ b - c").unwrap(), steps);
    let steps = [Name("a"), Name("b"), Name("c"), Binary(Add), Binary(Matmul)];
    assert_eq!(parse("a @ (b + c)").unwrap(), steps);
}

#[test]
fn calls_lists_and_tuples() {
    let call = Call { op: "f", positional: 2, keywords: 1 };
    let steps = [List(0), Integer(1), List(1), Text("x"), Keyword("k"), call];
    assert_eq!(parse("f([], (1,),\n k = \"x\", )").unwrap(), steps);
}

#[test]
fn numbers() {
    for (source, step) in [
        ("1_000", Integer(1000)),
        ("0xfe", Integer(254)),
        ("18446744073709551615", Integer(u64::MAX.into())),
        (".5", Float(0.5)),
        ("2.", Float(2.0)),
        ("1e-3", Float(0.001)),
        ("1E+999", Float(f64::INFINITY)),
    ] {
        assert_eq!(parse(source).unwrap(), [step]);
    }
    assert_eq!(parse("0xe-1").unwrap(), [Integer(14), Integer(1), Binary(Subtract)]);
}

#[test]
fn refusals_say_where_and_why() {
    for (source, words) in [
        ("", "at the end of the expression: expected a value"),
        ("sum(x", "at the end of the expression: expected `,` or `)`"),
        ("é ** 2", "at column 3 of the expression, `** 2`: there is no `**`; write pow(x, y)"),
        ("f(a=1, 2)", "expected a keyword argument"),
        ("f(,)", "column 3"),
        ("x[0]", "no indexing"),
        ("x y", "expected an operator"),
        ("'x", "never closed"),
        ("1.2.3", "not a number"),
        ("x; y", "no meaning"),
    ] {
        assert!(refusal(source).contains(words), "{source}: {}", refusal(source));
    }
}

#[test]
fn limits_are_exact() {
    let nested = |depth| format!("{}x{}", "f(".repeat(depth), ")".repeat(depth));
    assert!(parse(&nested(MAX_DEPTH)).is_ok());
    assert!(refusal(&nested(MAX_DEPTH + 1)).contains("limit of 200 levels"));
    assert!(refusal(&"-".repeat(MAX_BYTES)).contains("limit of 200 levels"));

    let longest = format!("{}xy", "x+".repeat(MAX_BYTES / 2 - 1));
    assert_eq!(parse(&longest).unwrap().len(), MAX_BYTES - 1);
    assert!(refusal(&format!("{longest}z")).contains("limit of 100000"));
}
