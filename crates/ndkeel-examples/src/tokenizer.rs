//! A model's `tokenizer.json`, with what its `tokenizer_config.json` overrides, as in transformers.

use anyhow::{Error, Result};
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

use crate::{ModelFiles, Settings, settings};

impl ModelFiles {
    /// The model's tokenizer, with no truncation or padding, and its `tokenizer_config.json`.
    pub fn tokenizer(&self) -> Result<(Tokenizer, Settings)> {
        let mut tokenizer: Tokenizer = settings::parse(&self.path("tokenizer.json")?)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;

        let config = self.settings("tokenizer_config.json")?;
        config.none_of(&["auto_map"])?;
        tokenizer.set_encode_special_tokens(config.get("split_special_tokens")?.unwrap_or(false));
        // These classes take `tokenizer.json` as it is.
        let class = config.get::<String>("tokenizer_class")?;
        if matches!(class.as_deref(), Some("PreTrainedTokenizerFast" | "TokenizersBackend")) {
            return Ok((tokenizer, config));
        }
        if let Some(&NormalizerWrapper::BertNormalizer(mut bert)) = tokenizer.get_normalizer() {
            bert.lowercase = config.get("do_lower_case")?.unwrap_or(bert.lowercase);
            bert.strip_accents = config.get("strip_accents")?.or(bert.strip_accents);
            bert.handle_chinese_chars =
                config.get("tokenize_chinese_chars")?.unwrap_or(bert.handle_chinese_chars);
            tokenizer.with_normalizer(Some(bert)).map_err(Error::from_boxed)?;
        }
        if let Some(&PreTokenizerWrapper::ByteLevel(bytes)) = tokenizer.get_pre_tokenizer()
            && let Some(add) = config.get("add_prefix_space")?
        {
            tokenizer.with_pre_tokenizer(Some(bytes.add_prefix_space(add)));
        }
        Ok((tokenizer, config))
    }
}
