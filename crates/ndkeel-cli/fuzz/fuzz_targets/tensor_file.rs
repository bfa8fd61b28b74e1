//! Any bytes as a tensor file: each tensor is refused, or loads as its header describes it.
#![no_main]

use std::sync::LazyLock;

use ndkeel::Runtime;
use ndkeel_io::TensorFile;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::cpu().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(file) = TensorFile::from_bytes(bytes.to_vec()) else { return };
    for name in file.names() {
        let Ok(tensor) = file.load(&RUNTIME, name) else { continue };
        let info = file.info(name).unwrap();
        assert_eq!((tensor.dtype(), &tensor.shape()[..]), (info.dtype(), info.shape()));
        assert_eq!(tensor.to_bytes().unwrap().len(), tensor.len() * info.dtype().size());
    }
});
