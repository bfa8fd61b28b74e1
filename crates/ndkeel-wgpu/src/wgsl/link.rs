//! Adds to a shader the items of the library that it mentions, and no others.
//!
//! A shader's size decides how long its first use takes, and an unused float64 item would not even
//! compile on most adapters. The library is also generic. An item whose name ends in `_$F` exists
//! for each float, `_$I` for each integer of up to 32 bits and bool, `_$W` for the 64-bit integers
//! and `_$T` for every dtype. The most specific one wins, and in it `$S` is the dtype's size.

use std::borrow::Cow;

use ahash::{AHashMap, AHashSet};
use ndkeel_core::{DType, DTypeSet};

use super::name;

const FILES: &[&str] = &[
    include_str!("table.wgsl"),
    include_str!("dtypes.wgsl"),
    include_str!("integers.wgsl"),
    include_str!("floats.wgsl"),
    include_str!("casts.wgsl"),
    include_str!("exponential.wgsl"),
    include_str!("trigonometry.wgsl"),
    include_str!("philox.wgsl"),
    include_str!("teams.wgsl"),
    include_str!("monoids.wgsl"),
    include_str!("offsets.wgsl"),
    include_str!("blocks.wgsl"),
];

/// `source`, followed by the entry point and whatever else it needs from `extra` and the library.
pub(super) fn link(source: &str, extra: &str) -> String {
    let library: AHashMap<_, _> = FILES.iter().copied().chain([extra]).flat_map(items).collect();
    let mut seen: AHashSet<String> = items(source).map(|(name, _)| name.to_owned()).collect();
    let mut linked = source.to_owned();
    let mut pending = vec![Cow::Borrowed("main"), Cow::Borrowed(source)];
    while let Some(text) = pending.pop() {
        for word in words(&text) {
            if seen.contains(word) {
                continue;
            }
            seen.insert(word.to_owned());
            if let Some(item) = instantiate(&library, word) {
                linked.extend(["\n", &item]);
                pending.push(item);
            }
        }
    }
    linked
}

pub(super) fn mentions(text: &str, word: &str) -> bool {
    words(text).any(|other| other == word)
}

/// Renames all that `module` declares but the `exports`, so that a user's names cannot clash.
pub(super) fn hide(module: &str, exports: &[String]) -> String {
    let declared = items(module).map(|(name, _)| name);
    let hidden: AHashSet<_> = declared.filter(|name| exports.iter().all(|it| it != name)).collect();
    let mut renamed = String::new();
    for piece in module.split_inclusive(|c| !is_word(c)) {
        if hidden.contains(piece.trim_end_matches(|c| !is_word(c))) {
            renamed.push_str("ndkeel_");
        }
        renamed.push_str(piece);
    }
    renamed
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

fn instantiate<'a>(library: &AHashMap<&str, &'a str>, word: &str) -> Option<Cow<'a, str>> {
    if let Some(&item) = library.get(word) {
        return Some(item.into());
    }
    let (stem, suffix) = word.rsplit_once('_')?;
    let dtype = DTypeSet::ANY.iter().find(|&dtype| name(dtype) == suffix)?;
    let class = match dtype {
        DType::I64 | DType::U64 => "$W",
        _ if dtype.is_float() => "$F",
        _ => "$I",
    };
    [class, "$T"].into_iter().find_map(|marker| {
        let item = library.get(&*format!("{stem}_{marker}"))?;
        Some(item.replace(marker, suffix).replace("$S", &dtype.size().to_string()).into())
    })
}

/// Each top-level declaration with its name. They start in the first column.
fn items(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut lines = text.split_inclusive('\n');
    let mut end = 0;
    std::iter::from_fn(move || {
        let (mut start, mut name) = (None, None);
        for line in lines.by_ref() {
            end += line.len();
            if start.is_none() && !line.starts_with(|c: char| c == '@' || c.is_alphabetic()) {
                continue;
            }
            let start = *start.get_or_insert(end - line.len());
            name = name.or_else(|| declared(line));
            if !line.starts_with(' ') && line.trim_end().ends_with(['}', ';']) {
                return Some((name.unwrap_or_default(), &text[start..end]));
            }
        }
        None
    })
}

fn declared(line: &str) -> Option<&str> {
    const KEYWORDS: [&str; 5] = ["fn", "const", "alias", "struct", "var"];
    const SPACES: [&str; 6] = ["uniform", "storage", "workgroup", "private", "read", "read_write"];
    let mut rest = words(line).skip_while(|word| !KEYWORDS.contains(word)).skip(1);
    rest.find(|word| !SPACES.contains(word))
}

/// The identifiers, keywords and numbers outside line comments.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    code.flat_map(|line| line.split(|c| !is_word(c))).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_most_specific_item_and_nothing_unused() {
        let linked = link("fn run() { add_int64(); add_int8(); } // exp_float64\n", "");
        assert!(linked.contains("fn add_int64(a: int64, b: int64) -> int64 {\n    let low"));
        assert!(linked.contains("fn add_int8(a: int8, b: int8) -> int8 {\n    return a + b;"));
        assert!(!linked.contains("fn exp_") && !mentions(&linked, "f64"));
    }

    #[test]
    fn a_shader_s_own_item_hides_the_library_s() {
        assert_eq!(link("fn main() {}\n", ""), "fn main() {}\n");
    }
}
