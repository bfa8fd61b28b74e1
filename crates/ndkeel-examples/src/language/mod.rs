//! Language models: GPT-2 and the Llama family, from a folder, the Hub or a GGUF file.

mod architecture;
mod chat;
mod gpt2;
mod llama;
mod rope;
mod vocabulary;

use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use ndkeel::{Dim, Runtime, Tensor};
use tokenizers::Tokenizer;

use self::architecture::Architecture;
use self::chat::Template;
use self::gpt2::Gpt2;
use self::llama::Llama;
use crate::{HubModel, ModelFiles, Settings, Weights};

const DEFAULT_MODEL: HubModel = HubModel {
    name: "distilbert/distilgpt2",
    files: &[
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ],
};

/// A network with a cache of keys and values.
pub trait LanguageModel: Sync {
    /// The number of logits.
    fn vocabulary(&self) -> ndkeel::Result<usize>;

    /// The table that the tokens are looked up in.
    fn embeddings(&self) -> &Tensor;

    /// Gives up the file's pages of the embeddings. Looking up a token maps far more than its row, so a
    /// table that has been packed as the head would come to be held twice.
    fn release_embeddings(&self) {
        let table = self.embeddings().block();
        table.release_pages(0..table.len());
    }

    /// Takes in `ids`, which stand from position `start` on. Gives a row for each of the last `kept`:
    /// the logits of the token after it.
    fn forward(&self, ids: &Tensor, start: &Dim, kept: usize) -> ndkeel::Result<Tensor>;
}

/// A language model's files, before its weights are loaded.
#[derive(Debug)]
pub struct Checkpoint {
    /// How the model would have its tokens chosen.
    pub generation: Settings,
    /// The tokens that end a text.
    pub ends: Vec<u32>,
    /// The token that stands for an empty prompt.
    pub start: Option<u32>,
    tokenizer: Tokenizer,
    template: Template,
    network: Network,
    weights: Weights,
}

#[derive(Debug)]
enum Network {
    Gpt2(Settings),
    Llama(Architecture),
}

impl Checkpoint {
    /// Opens a GGUF file, a folder, `OWNER/NAME` or `OWNER/NAME/FILE.gguf` on the Hub, or else distilgpt2.
    pub fn open(rt: &Runtime, model: Option<&Path>) -> Result<Self> {
        // Packed weights take the place of the file's pages, so all of them are worth keeping.
        rt.constants().set_budget(usize::MAX);
        let Some(path) = model else {
            return Self::of_files(rt, ModelFiles::new(None, DEFAULT_MODEL));
        };
        if path.is_dir() {
            return Self::of_files(rt, ModelFiles::new(model, DEFAULT_MODEL));
        }
        if path.symlink_metadata().is_ok() {
            return Self::of_gguf(rt, path);
        }
        let is_gguf = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gguf"));
        let parts: Vec<_> = path.to_str().unwrap_or_default().splitn(3, '/').collect();
        let is_name =
            |part: &str| part.starts_with(char::is_alphanumeric) && !Path::new(part).exists();
        match parts[..] {
            [owner, name] if is_name(owner) && !is_gguf => {
                Self::of_files(rt, ModelFiles::on_hub(format!("{owner}/{name}")))
            }
            [owner, name, file] if is_name(owner) && is_gguf => {
                Self::of_gguf(rt, &ModelFiles::on_hub(format!("{owner}/{name}")).path(file)?)
            }
            _ => anyhow::bail!(
                "there is no file or folder {}; a model on the Hub is OWNER/NAME",
                path.display()
            ),
        }
    }

    fn of_files(rt: &Runtime, files: ModelFiles) -> Result<Self> {
        let config = files.config(&["gpt2", "llama", "qwen2", "qwen3"])?;
        let network = match config.get::<String>("model_type")?.as_deref() {
            None | Some("gpt2") => Network::Gpt2(config.clone()),
            Some(family) => Network::Llama(Architecture::of_config(&config, family)?),
        };
        let (tokenizer, tokenizer_config) = files.tokenizer()?;
        // Older models keep these settings in `config.json`.
        let generation = Some(files.settings("generation_config.json")?).filter(Settings::exists);
        let generation = generation.unwrap_or(config.clone());
        let (own, usual) = (generation.list("eos_token_id")?, config.list("eos_token_id")?);
        Ok(Self {
            start: config.get("bos_token_id")?.or(usual.first().copied()),
            ends: if own.is_empty() { usual } else { own },
            weights: files.mapped_weights(rt)?,
            template: Template::Files(files, tokenizer_config),
            generation,
            tokenizer,
            network,
        })
    }

    fn of_gguf(rt: &Runtime, path: &Path) -> Result<Self> {
        let (weights, metadata) = Weights::map(rt, path)?;
        let mut metadata = metadata.with_context(|| {
            format!("{} is not a GGUF file; for other weights, give their folder", path.display())
        })?;
        let network = Network::Llama(Architecture::of_gguf(&metadata)?);
        let mut settings = metadata.split_off("tokenizer.ggml");
        let tokenizer = vocabulary::tokenizer(&mut settings)?;
        let [start, end] = ["bos_token_id", "eos_token_id"].map(|key| settings.get::<u32>(key));
        let (start, end) = (start?, end?);
        let marks = [start, end].map(|id| tokenizer.id_to_token(id?));
        Ok(Self {
            generation: metadata.split_off("general.sampling"),
            ends: vocabulary::ends(&settings, &tokenizer)?,
            start: start.or(end),
            template: Template::Gguf(metadata.get("tokenizer.chat_template")?, marks),
            tokenizer,
            network,
            weights,
        })
    }

    /// The tokens of a text, with any that the model starts a text with.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokens(text, true)
    }

    /// The tokens that ask the model to answer a user, by its own chat template.
    pub fn encode_chat(&self, system: Option<&str>, user: &str) -> Result<Vec<u32>> {
        self.tokens(&self.template.render(system, user)?, false)
    }

    fn tokens(&self, text: &str, marked: bool) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode_fast(text, marked).map_err(Error::from_boxed)?.get_ids().to_vec())
    }

    /// The text of some tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.tokenizer.decode(ids, false).map_err(Error::from_boxed)
    }

    /// The most tokens that the model takes.
    pub fn context(&self) -> Result<usize> {
        match &self.network {
            Network::Gpt2(_) => Ok(Gpt2::context(&self.weights)?),
            Network::Llama(architecture) => Ok(architecture.context),
        }
    }

    /// The network, with room for `capacity` tokens.
    pub fn load(&self, capacity: usize) -> Result<Box<dyn LanguageModel>> {
        let context = self.context()?;
        ensure!(capacity <= context, "the model takes {context} tokens, not {capacity}");
        Ok(match &self.network {
            Network::Gpt2(config) => Box::new(Gpt2::load(&self.weights, config, capacity)?),
            Network::Llama(architecture) => {
                Box::new(Llama::load(&self.weights, architecture, capacity)?)
            }
        })
    }
}

/// The last `kept` rows of a tensor.
fn last(x: &Tensor, kept: usize) -> ndkeel::Result<Tensor> {
    x.narrow(0, x.extent(0)? - kept, kept)
}
