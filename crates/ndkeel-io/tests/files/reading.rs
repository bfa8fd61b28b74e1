use std::fs;
use std::io::{Cursor, Write};

use ndkeel::{DType, ErrorKind};

use super::*;

/// Most samples count from 0 to 23.
#[track_caller]
fn assert_counts(tensor: &Tensor, dtype: DType) {
    assert_eq!((tensor.dtype(), &tensor.shape()[..]), (dtype, &[2, 3, 4][..]));
    let top = if dtype == DType::Bool { 1 } else { 23 };
    assert_eq!(values(tensor), (0..24).map(|n| f64::from(n.min(top))).collect::<Vec<_>>());
}

#[test]
fn npy_in_every_version_and_order() {
    let rt = cpu();
    for (name, dtype) in [
        ("version1.npy", DType::F32),
        ("version2.npy", DType::F32),
        ("version3.npy", DType::F32),
        ("fortran_big_endian.npy", DType::I32),
        ("bfloat16.npy", DType::BF16),
    ] {
        assert_counts(&ndkeel_io::load(&rt, sample(name)).unwrap(), dtype);
        assert_counts(&map(&sample(name)).load(&rt, "arr_0").unwrap(), dtype);
    }
}

#[test]
fn archives_with_every_dtype() {
    let rt = cpu();
    for (name, dtypes) in [("compressed.npz", 12), ("torch.safetensors", 13)] {
        for file in [TensorFile::open(sample(name)).unwrap(), map(&sample(name))] {
            let counting: Vec<DType> = file.names().filter_map(|name| name.parse().ok()).collect();
            assert_eq!(counting.len(), dtypes);
            for dtype in counting {
                assert_eq!(file.info(dtype.name()).unwrap().dtype(), dtype);
                assert_counts(&file.load(&rt, dtype.name()).unwrap(), dtype);
            }
            let (scalar, empty) =
                (file.load(&rt, "scalar").unwrap(), file.load(&rt, "empty").unwrap());
            assert_eq!((scalar.shape().len(), values(&scalar)), (0, vec![2.5]));
            assert_eq!((&empty.shape()[..], values(&empty)), (&[0, 3][..], vec![]));
        }
    }
    assert_eq!(
        TensorFile::open(sample("torch.safetensors")).unwrap().metadata("format"),
        Some("pt")
    );
}

#[test]
fn an_unsupported_tensor_spoils_only_itself() {
    let (rt, file) = (cpu(), TensorFile::open(sample("mixed.npz")).unwrap());
    assert_counts(&file.load(&rt, "fine").unwrap(), DType::F32);
    assert_refused(file.load(&rt, "objects"), "mixed.npz:objects: the dtype '|O' (Python objects)");
    for name in ["strings", "complex", "structured", "dates", "raw"] {
        let error = file.load(&rt, name).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DType);
        assert_eq!(error.to_string().matches(name).count(), 2, "{error}");
    }
    let complex = r#"{"x":{"dtype":"C64","shape":[1],"data_offsets":[0,8]}}"#;
    assert_refused(load_bytes(&rt, safetensors(complex, &[0; 8])), "C64");
}

#[test]
fn a_wrong_name_gets_the_right_ones() {
    let rt = cpu();
    assert_refused(
        ndkeel_io::load(&rt, sample("mixed.npz")),
        r#"name one tensor: it holds ["complex""#,
    );
    assert_refused(TensorFile::open(sample("torch.safetensors")).unwrap().info("x"), "and 4 more");
}

#[test]
fn headers_from_python_2_and_other_writers() {
    let rt = cpu();
    for header in [
        "{'descr': '<i2', 'fortran_order': False, 'shape': (1L, 2L), }   \n",
        "{u'descr': u'<i2', u'fortran_order': False, u'shape': (1, 2)}",
        r#"{"shape":(1,2,),"fortran_order":True,"descr":"=i2"}"#,
    ] {
        let tensor = load_bytes(&rt, npy(header, &[1, 0, 0, 1])).unwrap();
        assert_eq!((&tensor.shape()[..], values(&tensor)), (&[1, 2][..], vec![1.0, 256.0]));
    }
}

#[test]
fn every_spelling_of_a_dtype() {
    let rt = cpu();
    let load = |descr: &str, elements: &[u8]| {
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ()}}");
        load_bytes(&rt, npy(&header, elements))
    };
    for (dtype, spellings) in [
        (DType::Bool, "? <? >? |b1 bool bool_"),
        (DType::I8, "b >b i1 int8 byte"),
        (DType::U8, "B |B uint8 ubyte"),
        (DType::I16, "h >h int16 short"),
        (DType::U16, "H =H uint16 ushort"),
        (DType::I32, "i <i int32 intc"),
        (DType::U32, "I >I uint32 uintc"),
        (DType::I64, "q >q int64 longlong"),
        (DType::U64, "Q <Q uint64 ulonglong"),
        (DType::F16, "e >e float16 half"),
        (DType::BF16, "<V2 bfloat16"),
        (DType::F32, "f <f >f |f4 f04 float32 single"),
        (DType::F64, "d >d float64 double float"),
    ] {
        for descr in spellings.split(' ') {
            let mut one = rt.ones([1], dtype).unwrap().to_bytes().unwrap();
            if descr.starts_with('>') {
                one.reverse();
            }
            let tensor = load(descr, &one).unwrap();
            assert_eq!((tensor.dtype(), values(&tensor)), (dtype, vec![1.0]), "{descr}");
        }
    }
    let size = |descr| load(descr, &[0; 8]).unwrap().dtype().size();
    assert_eq!([size("<l"), size("int")], [size_of::<std::ffi::c_long>(), size_of::<isize>()]);
    for (descr, what) in [
        ("complex64", "complex"),
        ("<D", "complex"),
        ("c", "strings"),
        ("object", "Python objects"),
        ("datetime64[s]", "dates"),
        ("g", "floats of this size"),
        (">int32", "an unknown kind"),
        ("é", "an unknown kind"),
        ("", "an unknown kind"),
    ] {
        assert_refused(load(descr, &[0; 16]), &format!("'{descr}' ({what}"));
    }
}

#[test]
fn elements_at_any_alignment_in_a_file_of_any_name() {
    let (rt, folder) = (cpu(), tempfile::tempdir().unwrap());
    let elements = [1.5f64.to_le_bytes(), (-2.0f64).to_le_bytes()].concat();
    for padding in (0..8).map(|spaces| " ".repeat(spaces)) {
        let dictionary = format!("{{'descr':'<f8','fortran_order':False,'shape':(2,)}}{padding}");
        let json =
            format!(r#"{padding}{{"x":{{"dtype":"F64","shape":[2],"data_offsets":[0,16]}}}}"#);
        for (name, bytes) in
            [("A.NPY", npy(&dictionary, &elements)), ("b.bin", safetensors(&json, &elements))]
        {
            let path = folder.path().join(format!("{}{name}", padding.len()));
            fs::write(&path, bytes).unwrap();
            let file = map(&path);
            let mapped = file.load(&rt, file.only_name().unwrap()).unwrap();
            assert_eq!(mapped.write(&[0.0f64; 2]).unwrap_err().kind(), ErrorKind::ReadOnly);
            for tensor in [mapped, ndkeel_io::load(&rt, &path).unwrap()] {
                assert_eq!(values(&(&tensor + &tensor).unwrap()), [3.0, -4.0]);
            }
        }
    }
}

#[test]
fn a_mapped_tensor_is_not_copied_and_outlives_its_file() {
    let (rt, folder) = (cpu(), tempfile::tempdir().unwrap());
    let path = folder.path().join("weights.safetensors");
    let weights: Vec<f32> = (0..1 << 20).map(|n| n as f32).collect();
    ndkeel_io::save(&path, &rt.tensor(&weights, [1 << 20]).unwrap()).unwrap();

    let file = map(&path);
    let [first, second] = [(); 2].map(|()| file.load(&rt, "arr_0").unwrap());
    assert_eq!(first.block().host_ptr().unwrap(), second.block().host_ptr().unwrap());
    drop((file, second));
    assert_eq!(first.to_vec::<f32>().unwrap(), weights);
}

#[test]
fn an_archive_zipped_by_hand() {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for member in ["README", "data/X.NPY", "__MACOSX/data/._X.NPY"] {
        zip.start_file(member, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&fs::read(sample("version1.npy")).unwrap()).unwrap();
    }
    assert_counts(&load_bytes(&cpu(), zip.finish().unwrap().into_inner()).unwrap(), DType::F32);
}

#[test]
fn every_float8_widens_as_in_pytorch() {
    let (rt, file) = (cpu(), map(&sample("float8.safetensors")));
    for name in ["e4m3fn", "e5m2"] {
        let [got, want] = [name, &format!("{name}.wide")].map(|it| file.load(&rt, it).unwrap());
        assert_eq!(got.dtype(), DType::F16);
        assert_eq!(format!("{:?}", values(&got)), format!("{:?}", values(&want)));
    }
}

#[test]
fn an_index_stands_for_its_shards() {
    let (rt, folder) = (cpu(), tempfile::tempdir().unwrap());
    for (name, value) in [("a", 1.0), ("b", 2.0)] {
        let tensor = rt.full([1], value, DType::F32).unwrap();
        let path = folder.path().join(format!("{name}.safetensors"));
        ndkeel_io::save_all(path, &[(name, &tensor)]).unwrap();
    }
    let open = |second: &str| {
        let path = folder.path().join("model.safetensors.index.json");
        let index = format!(r#"{{"weight_map": {{"a": "a.safetensors", "b": "{second}"}}}}"#);
        std::fs::write(&path, index).unwrap();
        TensorFile::open(path)
    };
    assert_eq!(values(&open("b.safetensors").unwrap().load(&rt, "b").unwrap()), [2.0]);
    assert_refused(open("a.safetensors"), "a.safetensors does not hold \"b\"");
    assert_refused(open("c.safetensors"), "c.safetensors");
    assert_refused(open("../b.safetensors"), "outside its folder");
}
