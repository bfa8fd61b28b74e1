//! The GGUF format: typed metadata, a table of tensors, and then their bytes at aligned offsets.

mod parser;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ndkeel_core::{BlockFormat, DType, MAX_RANK, Result, ensure, error};
use serde_json::{Map, Value};

use self::parser::Parser;
use crate::TensorInfo;
use crate::source::Reader;

pub(crate) const MAGIC: &[u8] = b"GGUF";

/// The types that are dtypes, by their numbers.
const DTYPES: [(u32, DType); 8] = [
    (0, DType::F32),
    (1, DType::F16),
    (24, DType::I8),
    (25, DType::I16),
    (26, DType::I32),
    (27, DType::I64),
    (28, DType::F64),
    (30, DType::BF16),
];

/// Those that are neither dtypes nor block formats of ours.
const OTHERS: [(u32, &str); 13] = [
    (9, "Q8_1"),
    (15, "Q8_K"),
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (29, "IQ1_M"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (40, "NVFP4"),
    (41, "Q1_0"),
];

const USUAL_ALIGNMENT: u64 = 32;

/// The fewest bytes that describe a tensor, and that a key takes with its value.
const TENSOR_BYTES: u64 = 24;
const PROPERTY_BYTES: u64 = 13;

pub(crate) struct Header {
    pub(crate) properties: Map<String, Value>,
    tensors: BTreeMap<String, Entry>,
    /// Where the tensors' offsets count from.
    start: u64,
}

struct Entry {
    /// In NumPy's order, which is the reverse of the file's.
    shape: Vec<usize>,
    kind: u32,
    offset: u64,
}

impl Header {
    pub(crate) fn read(file: Reader) -> Result<Self> {
        let (len, mut parser) = (file.len(), Parser::new(file));
        let (_magic, version) = (parser.u32()?, parser.u32()?);
        ensure!(!matches!(version.swap_bytes(), 1..=3), Format, "big-endian GGUF is not supported");
        ensure!(
            matches!(version, 2 | 3),
            Format,
            "GGUF version {version} is not supported; 2 and 3 are"
        );
        let tensor_count = parser.count("tensors", TENSOR_BYTES)?;
        let (mut properties, mut tensors) = (Map::new(), BTreeMap::new());
        for _ in 0..parser.count("keys", PROPERTY_BYTES)? {
            let key = parser.text()?;
            let value = parser.value().map_err(|it| it.context(format_args!("{key:.100}")))?;
            ensure!(!properties.contains_key(&key), Format, "the key {key:.100} appears twice");
            properties.insert(key, value);
        }
        for _ in 0..tensor_count {
            let name = parser.text()?;
            let entry =
                Entry::read(&mut parser).map_err(|it| it.context(format_args!("{name:.100}")))?;
            ensure!(!tensors.contains_key(&name), Format, "two tensors are named {name:.100}");
            tensors.insert(name, entry);
        }
        let alignment =
            properties.get("general.alignment").map_or(Some(USUAL_ALIGNMENT), Value::as_u64);
        let alignment = alignment.filter(|it| it.is_power_of_two());
        let alignment =
            alignment.ok_or_else(|| error!(Format, "general.alignment is not a power of two"))?;
        let start = parser.position().next_multiple_of(alignment);
        for (name, entry) in &tensors {
            entry
                .check(start, alignment, len)
                .map_err(|it| it.context(format_args!("{name:.100}")))?;
        }
        Ok(Self { properties, tensors, start })
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.tensors.keys().cloned().collect()
    }

    /// A tensor's header, and the position of its elements.
    pub(crate) fn find(&self, name: &str) -> Result<(TensorInfo, u64)> {
        let entry = self.tensors.get(name).ok_or_else(|| error!(NotFound, "no such tensor"))?;
        Ok((entry.info()?, self.start + entry.offset))
    }

    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.properties.get(key)?.as_u64()
    }

    /// All the parts of a model that is in several, given the path of this one.
    pub(crate) fn parts(&self, path: Option<&Path>) -> Result<Option<Vec<PathBuf>>> {
        let Some(count) = self.number("split.count").filter(|&count| count > 1) else {
            return Ok(None);
        };
        ensure!(count <= u16::MAX.into(), Format, "split.count claims {count} parts");
        let ending = |number: u64| format!("-{number:05}-of-{count:05}.gguf");
        let own = ending(self.number("split.no").unwrap_or(0).saturating_add(1));
        let stem =
            path.and_then(|path| Some((path, path.file_name()?.to_str()?.strip_suffix(&own)?)));
        let (path, stem) = stem.ok_or_else(|| {
            error!(
                Format,
                "it is one of {count} parts, which are found by a name that ends in {own}"
            )
        })?;
        Ok(Some((1..=count).map(|n| path.with_file_name(stem.to_owned() + &ending(n))).collect()))
    }
}

impl Entry {
    fn read(parser: &mut Parser) -> Result<Self> {
        let rank = parser.u32()?;
        ensure!(rank as usize <= MAX_RANK, Format, "{rank} axes are over the limit of {MAX_RANK}");
        let mut shape =
            (0..rank).map(|_| Ok(parser.u64()? as usize)).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok(Self { shape, kind: parser.u32()?, offset: parser.u64()? })
    }

    fn info(&self) -> Result<TensorInfo> {
        if let Some(format) = BlockFormat::from_code(self.kind.into()) {
            return TensorInfo::quantized(format, &self.shape);
        }
        if let Some(&(_, dtype)) = DTYPES.iter().find(|row| row.0 == self.kind) {
            return TensorInfo::new(dtype, &self.shape);
        }
        let known = OTHERS.iter().find(|row| row.0 == self.kind);
        let name = known.map_or(format!("number {}", self.kind), |row| row.1.into());
        Err(error!(
            DType,
            "the type {name} is not supported; the block formats are {:?}",
            BlockFormat::ALL
        ))
    }

    /// Holds it against the file's length, if its type says how long it is.
    fn check(&self, start: u64, alignment: u64, len: u64) -> Result<()> {
        let offset = self.offset;
        ensure!(
            offset.is_multiple_of(alignment),
            Format,
            "offset {offset} is not a multiple of {alignment}"
        );
        let left = start.checked_add(offset).and_then(|position| len.checked_sub(position));
        let left = left
            .ok_or_else(|| error!(Format, "the file is truncated: it ends before this tensor"))?;
        self.info().map_or(Ok(()), |info| info.check_fits(left))
    }
}
