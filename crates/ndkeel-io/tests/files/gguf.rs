//! GGUF files as the format's own Python package writes them.

use ndkeel::{BlockFormat, DType};
use serde_json::json;

use super::*;

#[test]
fn every_format_has_the_weights_that_the_gguf_package_gives() -> Result<()> {
    let (rt, path) = (cpu(), sample("formats.gguf"));
    for file in [TensorFile::open(&path)?, map(&path)] {
        for &format in BlockFormat::ALL {
            let got = file.load(&rt, &format.to_string())?;
            assert_eq!((got.format(), &got.shape()[..]), (Some(format), &[2, 256][..]));
            let want = file.load(&rt, &format!("{format}.weights"))?;
            assert_eq!(values(&got.astype(DType::F32)?), values(&want), "{format}");
            assert_eq!(values(&got.take(&rt.tensor(&[1u32], [1])?, 0)?), values(&want.at(1)?));
            assert_refused(got.exp(), "is quantised");
        }
        assert_refused(file.load(&rt, "ternary"), "the type TQ2_0 is not supported");
    }
    Ok(())
}

#[test]
fn quantize_gives_the_bytes_that_the_gguf_package_does() -> Result<()> {
    let (rt, file) = (cpu(), TensorFile::open(sample("formats.gguf"))?);
    for format in [BlockFormat::Q8_0, BlockFormat::Q4_0] {
        let got = file.load(&rt, "normal")?.quantize(format)?;
        let want = file.load(&rt, &format!("normal.{format}"))?;
        assert_eq!(got.blocks()?.to_bytes()?, want.blocks()?.to_bytes()?);
    }
    Ok(())
}

#[test]
fn a_file_or_any_of_its_parts_gives_the_whole_model() -> Result<()> {
    for name in ["small.gguf", "split-00001-of-00002.gguf", "split-00002-of-00002.gguf"] {
        let file = map(&sample(name));
        assert!(file.names().eq(["blocks", "float16", "float32"]));
        assert_eq!(file.metadata("general.architecture"), Some("none"));
        let properties = ["count", "half", "words"].map(|key| &file.properties().unwrap()[key]);
        assert_eq!(json!(properties), json!([7, 0.5, ["keel", "åre"]]));
        let tensor = file.load(&cpu(), "float32")?;
        assert_eq!(tensor.shape(), [2, 3, 4]);
        assert!(values(&tensor).into_iter().eq((0..24).map(f64::from)));
    }
    let folder = tempfile::tempdir().unwrap();
    let alone = folder.path().join("split-00001-of-00002.gguf");
    std::fs::copy(sample("split-00001-of-00002.gguf"), &alone).unwrap();
    assert_refused(TensorFile::open(alone), "split-00002-of-00002.gguf");
    Ok(())
}

#[test]
fn headers_that_lie() {
    let (word, long) = (|it: u32| it.to_le_bytes().to_vec(), |it: u64| it.to_le_bytes().to_vec());
    let start = |version, tensors, keys| {
        [b"GGUF".to_vec(), word(version), long(tensors), long(keys)].concat()
    };
    let name = || [long(1), b"x".to_vec()].concat();
    let key = |value: Vec<u8>| [start(3, 0, 1), name(), value].concat();
    let tensor = |extent, kind, offset| {
        [start(2, 1, 0), name(), word(1), long(extent), word(kind), long(offset)].concat()
    };
    for (header, words) in [
        (start(1, 0, 0), "version 1"),
        (start(3 << 24, 0, 0), "big-endian"),
        (start(3, u64::MAX, 0), "claims 18446744073709551615 tensors"),
        (key([word(8), long(1 << 40)].concat()), "claims 1099511627776 bytes of text"),
        (key(word(13)), "no value has the type 13"),
        (key([word(9), [word(9), long(1)].concat().repeat(20)].concat()), "nest deeper"),
        (tensor(1 << 30, 0, 0), "truncated"),
        (tensor(1, 0, 4), "not a multiple of 32"),
        (tensor(33, 8, 0), "not whole Q8_0 blocks"),
        (tensor(32, 99, 0), "number 99"),
    ] {
        assert_refused(load_bytes(&cpu(), [header, vec![0; 100]].concat()), words);
    }
}
