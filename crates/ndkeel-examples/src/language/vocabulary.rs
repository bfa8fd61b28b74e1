//! The tokenizer that a GGUF file describes: byte-level BPE, or SentencePiece's.

use anyhow::{Context, Error, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

use crate::Settings;

/// The types of token that are found in a text before it is split, by their numbers.
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// Control tokens that end a turn, though a file may name only one.
const ENDS: [&str; 5] =
    ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>", "<|end_of_text|>"];

/// The most bytes of a SentencePiece token, each of whose splits is tried.
const LONGEST_PIECE: usize = 1024;

/// How byte-level BPE cuts a text into words.
#[derive(Clone, Copy, PartialEq)]
enum Words {
    Gpt2,
    /// The same, with each digit alone.
    SmolLm,
    Llama3,
    Qwen2,
    Tekken,
}

const WORDS: [(&str, Words); 8] = [
    ("gpt-2", Words::Gpt2),
    ("smollm", Words::SmolLm),
    ("llama-bpe", Words::Llama3),
    ("llama3", Words::Llama3),
    ("llama-v3", Words::Llama3),
    ("qwen2", Words::Qwen2),
    ("deepseek-r1-qwen", Words::Qwen2),
    ("tekken", Words::Tekken),
];

impl Words {
    /// As `tokenizer.json` would have it.
    fn pre_tokenizer(self) -> Value {
        const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
        const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
        const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
        let letters = format!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{LEAD}\p{{L}}+");
        let split = |letters: &str, digits: &str, slash: &str| {
            let others = format!(r" ?[^\s\p{{L}}\p{{N}}]+[\r\n{slash}]*|\s*[\r\n]+|\s+(?!\S)|\s+");
            let pattern = json!({"Regex": format!(r"{letters}|\p{{N}}{digits}|{others}")});
            json!({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false})
        };
        let (first, splits) = match self {
            Self::Gpt2 => return byte_level(true),
            Self::SmolLm => (json!({"type": "Digits", "individual_digits": true}), true),
            Self::Llama3 => (split(&letters, "{1,3}", ""), false),
            Self::Qwen2 => (split(&letters, "", ""), false),
            Self::Tekken => {
                (split(&format!("{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*"), "", "/"), false)
            }
        };
        json!({"type": "Sequence", "pretokenizers": [first, byte_level(splits)]})
    }

    /// These also take a word that is a token as it is, and start a text with a token.
    fn is_like_llama3(self) -> bool {
        matches!(self, Self::Llama3 | Self::Tekken)
    }
}

fn byte_level(splits: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits})
}

fn part<T: DeserializeOwned>(json: Value) -> Result<Option<T>> {
    Ok(serde_json::from_str(&json.to_string())?)
}

/// `settings` has the keys that start with `tokenizer.ggml`. It gives up its long lists.
pub(super) fn tokenizer(settings: &mut Settings) -> Result<Tokenizer> {
    settings.only("model", &["gpt2", "llama"])?;
    settings.only("remove_extra_whitespaces", &[false])?;
    settings.none_of(&["precompiled_charsmap", "suppress_tokens"])?;
    let (tokens, kinds): (Vec<String>, Vec<i32>) =
        (settings.take("tokens")?, settings.take("token_type")?);
    ensure!(!tokens.is_empty(), settings.refuse("tokens", "a model needs some"));
    let is_added = |(_, kind): &(&String, i32)| matches!(*kind, UNKNOWN | CONTROL | USER_DEFINED);
    let added = |(token, kind): (&String, i32)| {
        AddedToken::from(token, kind != USER_DEFINED).normalized(false)
    };
    let added: Vec<_> = tokens.iter().zip(kinds).filter(is_added).map(added).collect();
    let vocabulary: Vocab = tokens.into_iter().zip(0..).collect();

    let (mut tokenizer, starts) = match settings.need::<String>("model")?.as_str() {
        "gpt2" => byte_pairs(settings, vocabulary)?,
        _ => (sentence_pieces(settings, vocabulary)?, true),
    };
    tokenizer.add_tokens(added).map_err(Error::from_boxed)?;

    let (mut template, mut marks) = (vec!["$A"], Vec::new());
    for (name, usual, place) in [("eos", false, 1), ("bos", starts, 0)] {
        if settings.get(&format!("add_{name}_token"))?.unwrap_or(usual) {
            let id = settings.need(&format!("{name}_token_id"))?;
            marks.push(
                SpecialToken::new(name.into(), vec![id], vec![name.into()])
                    .map_err(Error::from_boxed)?,
            );
            template.insert(place, name);
        }
    }
    let mut marking = TemplateProcessing::builder();
    marking.try_single(template).map_err(Error::msg)?.special_tokens(marks);
    tokenizer.with_post_processor(Some(marking.build()?));
    Ok(tokenizer)
}

/// The tokenizer, and whether its kind starts a text with a token.
fn byte_pairs(settings: &mut Settings, vocabulary: Vocab) -> Result<(Tokenizer, bool)> {
    settings.need::<String>("pre")?;
    settings.only("add_space_prefix", &[false])?;
    let words = settings.choose("pre", &WORDS)?.unwrap_or(Words::Gpt2);
    let longest = vocabulary.keys().map(String::len).max().unwrap_or(0);
    let pair = |merge: String| {
        let pair = merge.split_once(' ').filter(|_| merge.len() <= longest + 1);
        let (left, right) =
            pair.with_context(|| format!("the merge {merge:.100} makes no token"))?;
        Ok((left.to_owned(), right.to_owned()))
    };
    let merges = settings.take("merges")?.into_iter().map(pair).collect::<Result<_>>()?;
    let model =
        BPE::builder().vocab_and_merges(vocabulary, merges).ignore_merges(words.is_like_llama3());
    let mut tokenizer = Tokenizer::new(model.build().map_err(Error::from_boxed)?);
    let composing = part::<NormalizerWrapper>(json!({"type": "NFC"}))?;
    tokenizer
        .with_normalizer(composing.filter(|_| words == Words::Qwen2))
        .map_err(Error::from_boxed)?;
    tokenizer.with_pre_tokenizer(part::<PreTokenizerWrapper>(words.pre_tokenizer())?);
    tokenizer.with_decoder(part::<DecoderWrapper>(byte_level(true))?);
    Ok((tokenizer, words.is_like_llama3()))
}

/// SentencePiece joins the two neighbours that make the token with the best score.
fn sentence_pieces(settings: &mut Settings, vocabulary: Vocab) -> Result<Tokenizer> {
    let scores: Vec<f32> = settings.take("scores")?;
    let mut merges = Vec::new();
    for (token, &id) in vocabulary.iter().filter(|(token, _)| token.len() <= LONGEST_PIECE) {
        let pairs = token.char_indices().skip(1).map(|(at, _)| token.split_at(at));
        let known =
            pairs.filter(|pair| vocabulary.contains_key(pair.0) && vocabulary.contains_key(pair.1));
        merges
            .extend(known.map(|pair| (scores.get(id as usize).copied().unwrap_or(0.0), id, pair)));
    }
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then((a.1, a.2).cmp(&(b.1, b.2))));
    let merges: Merges =
        merges.into_iter().map(|(.., pair)| (pair.0.into(), pair.1.into())).collect();
    let unknown = settings.get("unknown_token_id")?.unwrap_or(0);
    let unknown = vocabulary.iter().find(|it| *it.1 == unknown).map(|it| it.0.clone());
    let model =
        BPE::builder().vocab_and_merges(vocabulary, merges).byte_fallback(true).fuse_unk(true);
    let model = unknown.into_iter().fold(model, |model, token| model.unk_token(token));

    let is_spaced = settings.get("add_space_prefix")?.unwrap_or(true);
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let prefix = json!({"type": "Prepend", "prepend": if is_spaced { " " } else { "" }});
    let normalizer = json!({"type": "Sequence", "normalizers": [prefix, replace(" ", "▁")]});
    let decoders = json!([replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]);
    let mut tokenizer = Tokenizer::new(model.build().map_err(Error::from_boxed)?);
    tokenizer.with_normalizer(part::<NormalizerWrapper>(normalizer)?).map_err(Error::from_boxed)?;
    tokenizer
        .with_decoder(part::<DecoderWrapper>(json!({"type": "Sequence", "decoders": decoders}))?);
    Ok(tokenizer)
}

/// The tokens that end a text.
pub(super) fn ends(settings: &Settings, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let controls = tokenizer.get_added_vocabulary();
    let known = ENDS.iter().filter(|text| controls.is_special_token(text));
    let mut ends: Vec<_> = known.filter_map(|text| tokenizer.token_to_id(text)).collect();
    for key in ["eos_token_id", "eot_token_id", "eom_token_id"] {
        ends.extend(settings.get::<u32>(key)?);
    }
    Ok(ends)
}
