use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn load_all(rt: &Runtime, bytes: Vec<u8>) -> Result<()> {
    let file = TensorFile::from_bytes(bytes)?;
    file.names().try_for_each(|name| file.load(rt, name).map(drop))
}

const SAMPLES: [&str; 4] = ["version2.npy", "compressed.npz", "torch.safetensors", "small.gguf"];

#[test]
fn every_truncation_is_named() {
    let rt = cpu();
    for name in SAMPLES {
        let bytes = fs::read(sample(name)).unwrap();
        for len in 1..bytes.len() {
            assert_refused(load_all(&rt, bytes[..len].to_vec()), "truncated");
        }
        load_all(&rt, bytes).unwrap();
    }
}

#[test]
fn headers_that_lie() {
    let rt = cpu();
    let shaped = |shape: &str| {
        npy(&format!("{{'descr':'<f4','fortran_order':False,'shape':{shape}}}"), &[0; 8])
    };
    let entry = |shape: &str, end: u64| {
        safetensors(
            &format!(r#"{{"x":{{"dtype":"U8","shape":{shape},"data_offsets":[0,{end}]}}}}"#),
            &[0; 8],
        )
    };
    for (bytes, words) in [
        (shaped("(1000000000000,)"), "4000000000000 bytes, but 8 follow"),
        (shaped("(4294967296, 4294967296)"), "too many elements"),
        (shaped("(99999999999999999999999,)"), "expected an extent"),
        (shaped("(-1,)"), "expected an extent"),
        (shaped(&"(".repeat(60_000)), "expected an extent"),
        (shaped(&format!("({})", "1,".repeat(33))), "limit of 32"),
        (npy("{'descr':'<f4','shape':()}", &[0; 4]), "no 'fortran_order'"),
        (
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(),
            "header claims 4294967307 of its 13 bytes",
        ),
        (b"\x93NUMPY\x04\x00\x00\x00".to_vec(), "version 4.0"),
        (
            entry("[1000000000000]", 1_000_000_000_000),
            "1000000000000 bytes of tensors, but 8 follow",
        ),
        (entry("[9]", 8), "the header is malformed"),
        (entry("[4]", 4), "too long"),
        (b"\xff\xff\xff\xff\xff\xff\xff\xff{}".to_vec(), "of its 10 bytes"),
    ] {
        assert_refused(load_bytes(&rt, bytes), words);
    }
}

#[test]
fn a_flipped_bit_in_an_archive_fails_its_checksum() {
    let mut bytes = fs::read(sample("mixed.npz")).unwrap();
    let first_array = bytes.windows(5).position(|window| window == b"NUMPY").unwrap();
    bytes[first_array + 150] ^= 1;
    assert_refused(TensorFile::from_bytes(bytes).unwrap().load(&cpu(), "fine"), "checksum");
}

#[test]
fn other_things_are_named_for_what_they_are() {
    assert_refused(TensorFile::open(sample("checkpoint.pt")), "PyTorch checkpoint");
    assert_refused(TensorFile::open(sample("")), "a folder");
    assert_refused(TensorFile::open(sample("absent.npy")), "absent.npy: ");
    assert_refused(TensorFile::from_bytes(b""), "empty");
    assert_refused(
        TensorFile::from_bytes(b"version https://git-lfs.github.com/spec/v1"),
        "git lfs pull",
    );
    assert_refused(
        TensorFile::from_bytes(b"1.0,2.0,3.0\n"),
        "not a .npy, .npz, .safetensors or .gguf",
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn a_damaged_file_loads_or_names_itself(
        name in prop::sample::select(&SAMPLES[..]),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = fs::read(sample(name)).unwrap();
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Err(error) = load_all(&cpu(), bytes) {
            prop_assert!(error.to_string().starts_with("the file in memory"), "{error}");
        }
    }
}
