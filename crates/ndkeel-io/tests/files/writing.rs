use std::fs;

use ndkeel::DType;
use ndkeel_io::{load, save, save_all, save_compressed};

use super::*;

#[test]
fn a_npy_file_holds_what_numpy_writes() {
    let (rt, folder) = (cpu(), tempfile::tempdir().unwrap());
    let path = folder.path().join("x.npy");
    // Loaded from Fortran order, this is a strided view.
    let view = load(&rt, sample("fortran_big_endian.npy")).unwrap();
    save(&path, &view).unwrap();
    assert_eq!(values(&load(&rt, &path).unwrap()), values(&view));
    save(&path, &load(&rt, sample("version3.npy")).unwrap()).unwrap();
    assert_eq!(fs::read(&path).unwrap(), fs::read(sample("version1.npy")).unwrap());
}

#[test]
fn every_dtype_and_shape_comes_back() {
    let (rt, folder) = (cpu(), tempfile::tempdir().unwrap());
    let source = TensorFile::open(sample("torch.safetensors")).unwrap();
    let names = source.names().filter(|&name| name != "float8");
    let mut tensors: Vec<_> = names.map(|name| (name, source.load(&rt, name).unwrap())).collect();
    // Longer than the buffer that reading goes through, and no multiple of it.
    let long: Vec<u8> = (0..2_500_001).map(|n| (n % 251) as u8).collect();
    tensors.push(("a/long \"name\": é", rt.tensor(&long, [long.len()]).unwrap()));

    for name in ["x.SafeTensors", "x.NPZ", "compressed.npz"] {
        let fits = |tensor: &Tensor| tensor.dtype() != DType::BF16 || name == "x.SafeTensors";
        let saved: Vec<_> =
            tensors.iter().map(|(name, x)| (*name, x)).filter(|x| fits(x.1)).collect();
        let (path, compressed) = (folder.path().join(name), name == "compressed.npz");
        if compressed { save_compressed(&path, &saved) } else { save_all(&path, &saved) }.unwrap();
        assert_eq!(fs::metadata(&path).unwrap().len() < long.len() as u64, compressed);

        let file = TensorFile::open(&path).unwrap();
        assert_eq!(file.names().len(), saved.len());
        for (name, tensor) in saved {
            let loaded = file.load(&rt, name).unwrap();
            assert_eq!((loaded.dtype(), loaded.shape()), (tensor.dtype(), tensor.shape()));
            assert!(loaded.to_bytes().unwrap() == tensor.to_bytes().unwrap(), "{name}");
        }
    }
}

#[test]
fn a_file_holds_what_its_name_says() {
    let (rt, folder) = (cpu(), tempfile::tempdir().unwrap());
    let x = rt.tensor(&[1u8], [1]).unwrap();
    for name in ["x.csv", "x.safetensor", "m.safetensors:w", "x.npy.gz", "x.pt", "x.npy "] {
        let (path, extension) = (folder.path().join(name), name.rsplit('.').next().unwrap());
        assert_refused(save(&path, &x), &format!("{name}: cannot write a .{extension} file"));
        assert_refused(ndkeel_io::check_extension(&path), "must end in .npy, .npz or");
        assert_refused(save_all(&path, &[("x", &x)]), "must end in .npz or");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    for (name, signature) in [
        ("x.csv.NPY", "NUMPY"),
        ("x", "NUMPY"),
        ("x.npz", "arr_0.npy"),
        (".safetensors", "data_offsets"),
    ] {
        save(folder.path().join(name), &x).unwrap();
        let bytes = fs::read(folder.path().join(name)).unwrap();
        assert!(String::from_utf8_lossy(&bytes).contains(signature), "{name}");
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let (rt, folder) = (cpu(), tempfile::tempdir().unwrap());
    let [good, bad] = ["version1.npy", "bfloat16.npy"].map(|name| load(&rt, sample(name)).unwrap());
    let path = folder.path().join("x.npz");
    fs::write(&path, "old").unwrap();

    assert_refused(
        save_all(&path, &[("a", &good), ("b", &bad)]),
        "x.npz: b: NumPy's formats cannot hold bfloat16",
    );
    assert_refused(save_all(&path, &[("a", &good), ("a", &good)]), "two tensors are named");
    assert_refused(save_all(path.with_extension("npy"), &[("a", &good)]), "must end in .npz");
    assert_refused(
        save_compressed(path.with_extension("safetensors"), &[]),
        "only a file that ends in .npz",
    );
    assert_refused(save(folder.path().join("absent/x.npy"), &good), "x.npy: ");
    assert_refused(save(folder.path(), &good), "a folder");
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn replacing_keeps_links_permissions_and_mapped_tensors() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (rt, folder) = (cpu(), tempfile::tempdir().unwrap());
    let [link, target, plain] =
        ["link.npy", "target.npy", "plain"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    symlink("target.npy", &link).unwrap();
    save(&link, &rt.tensor(&[1u8], [1]).unwrap()).unwrap();
    fs::write(&plain, "").unwrap();
    assert_eq!(mode(&target), mode(&plain));

    let old = map(&link).load(&rt, "arr_0").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    save(&link, &rt.tensor(&[2u8], [1]).unwrap()).unwrap();
    assert!(link.is_symlink());
    assert_eq!((mode(&target), values(&load(&rt, &target).unwrap())), (0o640, vec![2.0]));
    assert_eq!(values(&old), [1.0]);
}
