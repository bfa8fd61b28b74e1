//! A sentence-transformers model, put together as its settings files say.

use std::num::NonZero;

use anyhow::{Error, Result, bail, ensure};
use ndkeel::{Runtime, Tensor};
use ndkeel_examples::{ModelFiles, Settings};
use serde_json::json;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{Tokenizer, TruncationParams};

use crate::bert::Bert;
use crate::head::{Head, unit_rows};

/// The modules of a folder that does not list its own, and its length if it states none. They are
/// those of the default model.
const USUAL_MODULES: [(&str, &str); 3] =
    [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")];
const USUAL_TOKENS: usize = 256;

/// A start of a line with this many bytes for each token nearly always holds them all.
const LIKELY_BYTES: usize = 16;

/// Scores rows against one row. The higher, the nearer.
type Similarity = fn(&Tensor, &Tensor) -> ndkeel::Result<Tensor>;

const SIMILARITIES: [(&str, Similarity); 5] = [
    ("cosine", |rows, query| unit_rows(rows)?.matmul(&unit_rows(query)?)),
    ("dot", |rows, query| rows.matmul(query)),
    ("dot_product", |rows, query| rows.matmul(query)),
    ("euclidean", |rows, query| (rows - query)?.vector_norm(-1, 2.0)?.negative()),
    ("manhattan", |rows, query| (rows - query)?.vector_norm(-1, 1.0)?.negative()),
];

pub(crate) struct Model {
    pub(crate) bert: Bert,
    /// What goes before each line, and before a query.
    pub(crate) document_prompt: String,
    pub(crate) query_prompt: String,
    pub(crate) similarity: Similarity,
    tokenizer: Tokenizer,
    max_tokens: usize,
}

impl Model {
    pub(crate) fn load(rt: &Runtime, files: &ModelFiles) -> Result<Self> {
        let settings = files.settings("config_sentence_transformers.json")?;
        settings.only("model_type", &["SentenceTransformer"])?;
        let document_prompt = prompt(&settings, &["document", "passage", "corpus"])?;
        let query_prompt = prompt(&settings, &["query"])?;
        let similarity = settings.choose("similarity_fn_name", &SIMILARITIES)?;
        let columns = settings.get("truncate_dim")?.map_or(usize::MAX, NonZero::get);

        let listed = files.settings_list("modules.json")?;
        let modules = match &listed {
            Some(modules) => modules.iter().map(|it| module(files, it)).collect::<Result<_>>()?,
            None => Vec::from(USUAL_MODULES.map(|(kind, path)| (kind.to_owned(), files.at(path)))),
        };
        let kinds: Vec<_> = modules.iter().map(|it| it.0.as_str()).collect();
        ensure!(
            kinds.starts_with(&["Transformer", "Pooling"]),
            "modules.json lists {kinds:?}, but must start with Transformer and Pooling"
        );
        let (transformer, pooling) = (&modules[0].1, modules[1].1.settings("config.json")?);
        let config = transformer.config(&["bert"])?;
        ensure!(pooling.exists() || listed.is_none(), "the Pooling module has no config.json");
        if !(document_prompt.is_empty() && query_prompt.is_empty()) {
            pooling.only("include_prompt", &[true])?;
        }
        let mut head = Head::pooling(&pooling, columns)?;
        for (kind, files) in &modules[2..] {
            match kind.as_str() {
                "Dense" => head.dense(rt, files)?,
                "Normalize" => head.normalize(&files.settings("config.json")?)?,
                _ => bail!(
                    "modules.json lists {kind}, but only Dense and Normalize may follow Pooling"
                ),
            }
        }
        let bert = Bert::load(&transformer.weights(rt)?, &config, head)?;
        let unstated = if listed.is_some() { usize::MAX } else { USUAL_TOKENS };
        let (tokenizer, max_tokens) = tokenizer(transformer, unstated, bert.context()?)?;
        let similarity = similarity.unwrap_or(SIMILARITIES[0].1);
        Ok(Self { bert, document_prompt, query_prompt, similarity, tokenizer, max_tokens })
    }

    /// A line's first tokens, without working through the rest of a very long one.
    pub(crate) fn tokenize(&self, prompt: &str, line: &str) -> Result<Vec<u32>> {
        let mut from = LIKELY_BYTES * self.max_tokens;
        loop {
            let space = line.bytes().skip(from).position(|byte| byte == b' ');
            let start = &line[..space.map_or(line.len(), |at| from + at)];
            let tokens = self.tokenizer.encode_fast([prompt, start].concat(), true);
            let tokens = tokens.map_err(Error::from_boxed)?;
            if tokens.len() == self.max_tokens || start.len() == line.len() {
                return Ok(tokens.get_ids().to_vec());
            }
            from = 2 * start.len();
        }
    }
}

/// The kind and the files of an entry of `modules.json`. The library's own classes have moved
/// between its packages, so they go by their last name.
fn module(files: &ModelFiles, entry: &Settings) -> Result<(String, ModelFiles)> {
    let class: String = entry.need("type")?;
    let own = class.rsplit_once('.').filter(|it| it.0.starts_with("sentence_transformers."));
    Ok((own.map_or(&*class, |it| it.1).to_owned(), files.at(&entry.need::<String>("path")?)))
}

/// The first of these prompts that the model has, or else its default one.
fn prompt(settings: &Settings, names: &[&str]) -> Result<String> {
    let prompts = settings.at("prompts");
    for name in names {
        if let Some(prompt) = prompts.get::<String>(name)?.filter(|it| !it.is_empty()) {
            return Ok(prompt);
        }
    }
    let default = settings.get::<String>("default_prompt_name")?;
    default.map_or(Ok(String::new()), |name| prompts.need(&name))
}

/// The tokenizer of a `Transformer` module, and the length at which it truncates.
fn tokenizer(files: &ModelFiles, unstated: usize, context: usize) -> Result<(Tokenizer, usize)> {
    let module = files.settings("sentence_bert_config.json")?;
    let text = json!({"text": {"method": "forward", "method_output_name": "last_hidden_state"}});
    let fixed = [
        ("transformer_task", json!("feature-extraction")),
        ("module_output_name", json!("token_embeddings")),
        ("modality_config", text),
    ];
    let free = ["max_seq_length", "do_lower_case", "unpad_inputs"];
    module.none_but(&[free, fixed.each_ref().map(|row| row.0)].concat())?;
    fixed.into_iter().try_for_each(|(key, value)| module.only(key, &[value]))?;

    let (mut tokenizer, config) = files.tokenizer()?;
    config.only("truncation_side", &["right"])?;
    if module.get("do_lower_case")? == Some(true) {
        let steps = [Lowercase.into()].into_iter().chain(tokenizer.get_normalizer().cloned());
        tokenizer
            .with_normalizer(Some(Sequence::new(steps.collect())))
            .map_err(Error::from_boxed)?;
    }
    // These are read as floats, since transformers writes 10³⁰ for no limit.
    let stated = module.positive("max_seq_length")?.or(config.positive("model_max_length")?);
    let max_length = stated.map_or(unstated, |it| it as usize).min(context);
    let marks = tokenizer.encode_fast("", true).map_err(Error::from_boxed)?.len();
    ensure!(max_length > marks, "a max_seq_length of {max_length} leaves no room for text");
    let truncation = TruncationParams { max_length, ..Default::default() };
    tokenizer.with_truncation(Some(truncation)).map_err(Error::from_boxed)?;
    Ok((tokenizer, max_length))
}
