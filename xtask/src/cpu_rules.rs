//! The rules of `ndkeel-cpu` that `cargo xtask tidy` checks: its layers, and where `unsafe` and
//! intrinsics may be.

use std::path::Path;

const SOURCE: &str = "crates/ndkeel-cpu/src";

/// Its modules, from the bottom up. Each may use only itself and those before it.
const LAYERS: [&str; 9] =
    ["simd", "math", "loops", "memory", "micro", "pool", "kernels", "schedule", "backend"];

/// What only the SIMD layer may name.
const INTRINSICS: [&str; 6] = ["::arch", "target_feature", "asm!", "avx2::", "avx512::", "neon::"];

/// The files and folders that may have `unsafe`. No op's own code is among them.
const UNSAFE: [&[&str]; 5] = [
    // Instructions, and the innermost loops.
    &["simd", "micro"],
    // What checks a kernel's access to its operands, and keeps it.
    &["memory"],
    // The threads, and those that know a job's blocks to be borrowed.
    &["pool.rs", "schedule", "backend.rs"],
    // What runs elementwise loops, whose output may be one of their inputs.
    &[
        "kernels/elementwise/cached.rs",
        "kernels/elementwise/direct.rs",
        "kernels/elementwise/registers.rs",
        "kernels/elementwise/tiled.rs",
    ],
    // A test that stands in for the scheduler.
    &["kernels/dense/tests.rs"],
];

/// What is wrong with a file, given its path from the root.
pub(crate) fn faults(path: &Path, text: &str) -> Vec<String> {
    let Ok(own) = path.strip_prefix(SOURCE) else { return Vec::new() };
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let has = |words: &str| code.iter().any(|line| line.contains(words));
    let mut faults = Vec::new();
    if has("unsafe") && !UNSAFE.concat().iter().any(|allowed| own.starts_with(allowed)) {
        faults.push(format!("may not have unsafe code; the list is in {}", file!()));
    }
    if !own.starts_with("simd") {
        let named = INTRINSICS.iter().filter(|words| has(words));
        faults.extend(named.map(|words| format!("has `{words}` outside the SIMD layer")));
    }
    let layer = LAYERS.iter().position(|layer| own.with_extension("").starts_with(layer));
    match layer {
        Some(layer) => {
            let used = LAYERS[layer + 1..].iter().filter(|above| has(&format!("crate::{above}")));
            faults.extend(used.map(|above| format!("uses {above}, which is a layer above it")));
        }
        None if own == Path::new("lib.rs") => {}
        None => faults.push(format!("is in none of the layers in {}", file!())),
    }
    faults.iter().map(|fault| format!("{} {fault}", path.display())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_finds_its_fault() {
        let count = |file: &str, text| faults(&Path::new(SOURCE).join(file), text).len();
        for (bad, good, text) in [
            ("math/exp.rs", "pool.rs", "unsafe { 0 }"),
            ("loops/map.rs", "simd/avx2.rs", "use std::arch::x86_64::*;"),
            ("pool.rs", "schedule/tasks.rs", "use crate::kernels::kernel::Slot;"),
            ("other.rs", "math/exp.rs", "// unsafe"),
        ] {
            assert_eq!([count(bad, text), count(good, text)], [1, 0], "{text}");
        }
    }
}
