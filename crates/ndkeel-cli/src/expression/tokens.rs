//! Cutting an expression into tokens.

use std::fmt::Display;

use ndkeel_core::{Error, Result, error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Integer(i128),
    Float(f64),
    Text(&'a str),
    Name(&'a str),
    Symbol(char),
    End,
}

/// Python that people try and that the language lacks, with what to write instead.
const MISSING: [(&str, &str); 9] = [
    ("**", "pow(x, y)"),
    ("//", "floor_divide(x, y)"),
    ("%", "remainder(x, y)"),
    ("==", "equal(x, y)"),
    ("!=", "not_equal(x, y)"),
    ("<", "less(x, y) or less_equal(x, y)"),
    (">", "greater(x, y) or greater_equal(x, y)"),
    (":", "slice(x, axis, start, stop)"),
    (".", "a plain call, such as sum(x)"),
];

/// Each token with its position in bytes. The last is [`Token::End`].
pub(super) fn tokens(source: &str) -> Result<Vec<(usize, Token<'_>)>> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while !rest.is_empty() {
        let at = source.len() - rest.len();
        let (token, len) = token(rest).map_err(|what| fault(source, at, what))?;
        tokens.push((at, token));
        rest = rest[len..].trim_start();
    }
    tokens.push((source.len(), Token::End));
    Ok(tokens)
}

/// An error that points at a place in the source.
pub(super) fn fault(source: &str, at: usize, what: impl Display) -> Error {
    let (before, after) = source.split_at(at);
    if after.is_empty() {
        return error!(Format, "at the end of the expression: {what}");
    }
    let column = before.chars().count() + 1;
    error!(Format, "at column {column} of the expression, `{after:.20}`: {what}")
}

/// The token at the start of `text`, and its length.
fn token(text: &str) -> Result<(Token<'_>, usize), String> {
    if text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit()) {
        return number(text);
    }
    if let Some((symbol, instead)) = MISSING.iter().find(|row| text.starts_with(row.0)) {
        return Err(format!("there is no `{symbol}`; write {instead}"));
    }
    match text.chars().next() {
        Some(quote @ ('\'' | '"')) => match text[1..].split_once(quote) {
            Some((inside, _)) if inside.contains('\\') => Err("strings have no escapes".into()),
            Some((inside, _)) => Ok((Token::Text(inside), inside.len() + 2)),
            None => Err("the string is never closed".into()),
        },
        Some(first) if first.is_alphabetic() || first == '_' => {
            let len = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
            Ok((Token::Name(&text[..len]), len))
        }
        Some(symbol) if "()[],=+-*/@".contains(symbol) => Ok((Token::Symbol(symbol), 1)),
        _ => Err("this character has no meaning".into()),
    }
}

fn number(text: &str) -> Result<(Token<'_>, usize), String> {
    let radix = match text.get(..2) {
        Some("0x" | "0X") => 16,
        Some("0o" | "0O") => 8,
        Some("0b" | "0B") => 2,
        _ => 10,
    };
    let bytes = text.as_bytes();
    let belongs = |&at: &usize| match bytes[at] {
        b'+' | b'-' => radix == 10 && matches!(bytes[at - 1], b'e' | b'E'),
        byte => byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_'),
    };
    let len = (0..bytes.len()).take_while(belongs).count();
    let digits = text[..len].replace('_', "");
    let token = if radix != 10 {
        i128::from_str_radix(&digits[2..], radix).ok().map(Token::Integer)
    } else if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        Some(Token::Integer(digits.parse().map_err(|_| "the integer is too large")?))
    } else {
        digits.parse().ok().map(Token::Float)
    };
    Ok((token.ok_or("this is not a number")?, len))
}
