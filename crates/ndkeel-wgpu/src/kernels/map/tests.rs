//! Every recipe compiles in every shader that can carry it, with no adapter and no optional feature
//! but for float64.

use ndkeel_core::{DType, DTypeSet};
use ndkeel_ops::Op;
use ndkeel_ops::formula::Formula;
use smallvec::smallvec;
use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};

use super::scalar::Elementwise;
use super::transpose::Transposing;
use super::vector::{Lie, Vectorised};
use crate::lower::Kernel;
use crate::wgsl::{Operation, Recipe, Shader, keep};

fn validate(shader: &Shader, float64: bool) {
    let source = shader.link(3);
    keep(&source);
    let module = wgpu::naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|mistake| panic!("{}", mistake.emit_to_string(&source)));
    let extra = Capabilities::FLOAT64 | Capabilities::SHADER_INT64;
    let capabilities = if float64 { extra } else { Capabilities::empty() };
    if let Err(mistake) = Validator::new(ValidationFlags::all(), capabilities).validate(&module) {
        panic!("{}", mistake.emit_to_string(&source));
    }
}

#[test]
fn every_formula_and_cast_of_every_dtype_is_valid() {
    for dtype in DTypeSet::ANY.iter() {
        let formulas = Op::all().filter(|op| op.dtypes().contains(dtype)).filter_map(Formula::of);
        let maps = formulas.map(|formula| {
            let result = if formula.is_test() { DType::Bool } else { dtype };
            Recipe::single(Operation::Map(formula), vec![dtype; formula.arity()], result)
        });
        let casts = DTypeSet::ANY.iter().map(|to| Recipe::single(Operation::Cast, [dtype], to));
        let select = Recipe::single(Operation::Select, [DType::Bool, dtype, dtype], dtype);
        let recipes = maps.chain(casts).chain([select]);
        let kernels: Vec<_> = recipes.map(|recipe| Elementwise { recipe, small: true }).collect();
        for float64 in [false, true] {
            let cases: Vec<_> =
                kernels.iter().filter(|it| it.recipe.needs_float64() == float64).collect();
            validate(&Elementwise::shader(&cases), float64);
        }
    }
}

#[test]
fn the_shaders_of_large_jobs_are_valid_for_every_pair_of_sizes() {
    let sizes = [DType::Bool, DType::F16, DType::F32, DType::I64];
    for (from, to) in sizes.into_iter().flat_map(|from| sizes.map(|to| (from, to))) {
        let recipe = Recipe::single(Operation::Cast, [from], to);
        for lie in [Lie::Packed, Lie::Repeated, Lie::Strided] {
            let kernel = Vectorised {
                recipe: recipe.clone(),
                operands: smallvec![Lie::Packed, lie],
                flat: lie == Lie::Packed,
            };
            validate(&Vectorised::shader(&[&kernel]), false);
        }
        validate(&Transposing::shader(&[&Transposing(recipe)]), false);
    }
}
