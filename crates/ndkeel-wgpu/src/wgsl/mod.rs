//! Shader text: the library that every kernel draws on, and the emitter that turns the
//! catalogue's formulas into WGSL.
//!
//! In WGSL a dtype's name (`boolean` for bool) is both the type of its values in registers and the
//! suffix of its functions: `load_float16(address) -> float16`, where `float16` is an `f32`.

mod emit;
mod link;

use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use ndkeel_core::DType;

pub(crate) use self::emit::{Operation, Recipe};

/// How a shader declares its slabs. WGSL gives a binding one element type, so a shader must choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Stores {
    /// It stores only aligned runs of 16 bytes, with `store_quad`. Its `load_quad` is one vector
    /// load.
    Quads,
    /// It stores only whole words.
    Words,
    /// It may store any dtype. Every access is atomic, which costs some caching.
    Bytes,
}

impl Stores {
    /// The fastest way to store single elements of `dtype`.
    pub(crate) fn of(dtype: DType) -> Self {
        if dtype.size() < 4 { Self::Bytes } else { Self::Words }
    }
}

/// A kernel's own WGSL. It defines `fn run(task: u32, group: u32, lane: u32)`, or else `main`.
#[derive(Clone, Debug)]
pub(crate) struct Shader {
    source: String,
    lanes: usize,
    stores: Stores,
    /// A user's code, and the names of ours that it may use.
    guest: Option<(String, Vec<String>)>,
}

impl Shader {
    /// A shader whose workgroups have `lanes` invocations, which it knows as `LANES`.
    pub(crate) fn new(source: impl Into<String>, lanes: usize, stores: Stores) -> Self {
        Self { source: source.into(), lanes, stores, guest: None }
    }

    /// Puts text in place of every `marker`.
    pub(crate) fn with(mut self, marker: &str, text: impl ToString) -> Self {
        self.source = self.source.replace(marker, &text.to_string());
        self
    }

    /// Puts a dtype's name in place of every `marker`.
    pub(crate) fn with_dtype(self, marker: &str, dtype: DType) -> Self {
        self.with(marker, name(dtype))
    }

    /// Makes it the frame for a user's code, which sees only the `exports`.
    pub(crate) fn around(self, source: &str, exports: Vec<String>) -> Self {
        Self { guest: Some((source.to_owned(), exports)), ..self }
    }

    /// Whether all of its code is ours.
    pub(crate) fn is_built_in(&self) -> bool {
        self.guest.is_none()
    }

    /// The complete module, for a dispatch that binds this many slabs.
    pub(crate) fn link(&self, slabs: usize) -> String {
        let lanes = format!("const LANES = {}u;\n", self.lanes);
        let linked = link::link(&self.source, &(lanes + &accessors(self.stores, slabs)));
        let enable = if link::mentions(&linked, "f64") {
            "enable wgpu_f64; "
        } else if link::mentions(&linked, "coopMultiplyAdd") {
            // naga takes all that comes of a function's arguments to differ between lanes.
            "enable wgpu_cooperative_matrix; enable f16; diagnostic(off, derivative_uniformity); "
        } else {
            ""
        };
        // The code that someone wrote comes first, so that the compiler's line numbers are its own.
        match &self.guest {
            Some((source, exports)) => {
                format!("{enable}{source}\n{}", link::hide(&linked, exports))
            }
            None => format!("{enable}{linked}"),
        }
    }
}

/// Writes a module to the folder that `NDKEEL_WGSL_DIR` names, if it names one, for people and for
/// other compilers to read.
pub(crate) fn keep(module: &str) {
    let Some(folder) = std::env::var_os("NDKEEL_WGSL_DIR") else { return };
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(module);
    let path = Path::new(&folder).join(format!("{hash:016x}.wgsl"));
    if let Err(error) = std::fs::write(&path, module) {
        tracing::warn!(path = %path.display(), %error, "cannot keep a shader");
    }
}

/// A dtype's name in WGSL.
pub(crate) fn name(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "boolean" } else { dtype.name() }
}

/// How many times as long as float32's its arithmetic takes, on a GPU that was not made for it.
pub(crate) fn slowness(dtype: DType) -> usize {
    if dtype.size() == 8 { 8 } else { 1 }
}

/// An expression that converts `value` as `astype` does, but for the rounding or wrapping that a
/// store or `round_<dtype>` then applies.
pub(crate) fn cast(value: &str, from: DType, to: DType) -> String {
    let pair = |dtype: DType| dtype.is_integer() && dtype.size() == 8;
    let (source, target) = (name(from.compute()), name(to.compute()));
    if source == target {
        value.to_owned()
    } else if to == DType::Bool {
        format!("u32(!equals_{source}({value}, {source}()))")
    } else if from.is_float() && to.is_integer() && to.size() < 4 {
        let span = 1i32 << (8 * to.size());
        let low = if to.is_signed() { -span / 2 } else { 0 };
        format!("{target}(clamp(int32_from_{source}({value}), {low}, {}))", low + span - 1)
    } else if from.is_float() && to.is_integer() || pair(from) && to.is_float() {
        format!("{target}_from_{source}({value})")
    } else if pair(to) {
        format!("pair_from_{source}({value})")
    } else if pair(from) {
        format!("{target}(({value}).x)")
    } else {
        format!("{target}({value})")
    }
}

/// The slab bindings and the functions that reach them. WGSL cannot index bindings, so these switch
/// on the slab's number, which is the same for a whole workgroup.
fn accessors(stores: Stores, slabs: usize) -> String {
    const LOAD: &str = "load_word(address: Address) -> u32";
    const STORE: &str = "store_word(address: Address, word: u32)";
    const QUAD: &str = "load_quad(address: Address) -> vec4<u32>";
    let (element, functions): (_, &[_]) = match stores {
        Stores::Quads => (
            "vec4<u32>",
            &[
                (LOAD, "return SLAB[address.byte / 16u][address.byte / 4u % 4u];"),
                (QUAD, "return SLAB[address.byte / 16u];"),
                (
                    "store_quad(address: Address, quad: vec4<u32>)",
                    "SLAB[address.byte / 16u] = quad;",
                ),
            ],
        ),
        Stores::Words => (
            "u32",
            &[
                (LOAD, "return SLAB[address.byte / 4u];"),
                (
                    QUAD,
                    "let k = address.byte / 4u; \
                     return vec4(SLAB[k], SLAB[k + 1u], SLAB[k + 2u], SLAB[k + 3u]);",
                ),
                (STORE, "SLAB[address.byte / 4u] = word;"),
            ],
        ),
        Stores::Bytes => (
            "atomic<u32>",
            &[
                (LOAD, "return atomicLoad(&SLAB[address.byte / 4u]);"),
                (
                    QUAD,
                    "let k = address.byte / 4u; return vec4(atomicLoad(&SLAB[k]), \
                     atomicLoad(&SLAB[k + 1u]), atomicLoad(&SLAB[k + 2u]), atomicLoad(&SLAB[k + 3u]));",
                ),
                (STORE, "atomicStore(&SLAB[address.byte / 4u], word);"),
                (
                    "toggle_word(address: Address, bits: u32)",
                    "atomicXor(&SLAB[address.byte / 4u], bits);",
                ),
            ],
        ),
    };
    // Whether `load_quad` starts at a multiple of 16 bytes, rather than of 4.
    let mut text = format!("const WHOLE_QUADS = {};\n", stores == Stores::Quads);
    for slab in 0..slabs {
        let space = "var<storage, read_write>";
        let _ = writeln!(text, "@group(1) @binding({slab}) {space} slab{slab}: array<{element}>;");
    }
    for (signature, body) in functions {
        let body = |slab: usize| body.replace("SLAB", &format!("slab{slab}"));
        let _ =
            writeln!(text, "fn {signature} {{\n{}}}", switch("address.slab", (0..slabs).map(body)));
    }
    text
}

/// Statements that run the `selector`-th of the bodies.
pub(crate) fn switch(selector: &str, bodies: impl ExactSizeIterator<Item = String>) -> String {
    let last = bodies.len() - 1;
    let mut text = String::new();
    for (case, body) in bodies.enumerate() {
        let _ = match (last, case == last) {
            (0, _) => return format!("    {body}\n"),
            (_, false) => writeln!(text, "        case {case}u: {{ {body} }}"),
            (_, true) => writeln!(text, "        default: {{ {body} }}"),
        };
    }
    format!("    switch {selector} {{\n{text}    }}\n")
}
