//! Each kernel against a plain float64 loop, on every level, over random shapes and layouts.
#![allow(unsafe_code)]

use ndkeel_core::{DType, Layout, Scalar, View};
use ndkeel_memory::{Block, Context};
use ndkeel_ops::Action;

use super::filters::Filters;
use super::images::Images;
use super::matmul::Factors;
use super::stencil::{Kind, Stencil};
use super::{attention, conv};
use crate::kernels::frozen::Frozen;
use crate::kernels::kernel::{Kernel, Slot};
use crate::memory::scratch::Buffer;
use crate::memory::tile::Tile;
use crate::memory::tiling::{Input, Parts, Target};
use crate::memory::walk::pieces;
use crate::memory::weights::WeightCache;
use crate::micro::Routines;
use crate::pool::ThreadPool;
use crate::simd::Level;

const FLOATS: [DType; 5] = [DType::F32, DType::F32, DType::F64, DType::F16, DType::BF16];

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Random values, half of the time with the axes shuffled, spread out and flipped.
    fn array(&mut self, dtype: DType, shape: &[usize]) -> Array {
        let (mut order, plain) = ((0..shape.len()).rev().collect::<Vec<_>>(), self.below(2) == 0);
        let (mut strides, mut offset, mut len) = (vec![0; shape.len()], 0, 1);
        while !order.is_empty() {
            let axis = order.remove(if plain { 0 } else { self.below(order.len()) });
            let step = if plain { 1 } else { self.pick(&[1, 1, 1, 2, -1]) };
            strides[axis] = step * len as isize;
            offset += if step < 0 { len * shape[axis].saturating_sub(1) } else { 0 };
            len *= shape[axis].max(1) * step.unsigned_abs();
        }
        let mut bytes = Vec::new();
        for _ in 0..len {
            let value = match dtype {
                DType::Bool => Scalar::from(self.below(3) > 0),
                DType::I32 | DType::I64 => Scalar::from(self.below(2001) as i64 - 1000),
                _ => Scalar::from(self.below(1 << 20) as f64 / 500_000.0 - 1.0),
            };
            bytes.extend(&value.to_bits(dtype).to_le_bytes()[..dtype.size()]);
        }
        let block = Context::host().block_from_bytes(&bytes).unwrap();
        Array { block, dtype, layout: View::new(shape, &strides, offset).unwrap().into() }
    }
}

struct Array {
    block: Block,
    dtype: DType,
    layout: Layout,
}

impl Array {
    fn array(&self) -> ndkeel_surface::Array<'_> {
        ndkeel_surface::Array::new(&self.block, self.dtype, self.layout.view()).unwrap()
    }

    fn input(&self) -> Input<'_> {
        Input::of(self.array()).unwrap()
    }

    fn target(&self) -> Target<'_> {
        Target::of_array(self.array())
    }

    /// Gives `lower` no packed weights and then packed ones, and checks both kernels' bits.
    #[track_caller]
    fn check_frozen(
        &self,
        weight: &Self,
        lower: impl Fn(Option<Frozen<'_>>, &mut Slot),
        (want, case): (&[f64], &str),
    ) -> usize {
        weight.block.freeze().unwrap();
        let (cache, pool) = (&WeightCache::new(weight.block.context()), &ThreadPool::new(3));
        let [plain, packed] =
            [None, Some(Frozen { cache, weight: weight.array(), pool })].map(|frozen| {
                let mut slot = Slot::default();
                lower(frozen, &mut slot);
                self.check(slot.get().unwrap(), want, case)
            });
        assert!(plain == packed, "{case}: freezing the weight changed the bits");
        cache.constants.stats().entries
    }

    fn values(&self) -> Vec<f64> {
        let (bytes, size) = (self.block.to_vec::<u8>().unwrap(), self.dtype.size());
        let words = bytemuck::pod_collect_to_vec::<_, u64>(&bytes);
        let all = Tile::in_bytes(bytemuck::cast_slice(&words), self.dtype, [1, bytes.len() / size]);
        let value = |at: usize| match self.dtype {
            DType::Bool => f64::from(bytes[at]),
            DType::I32 | DType::I64 => all.integer(at) as f64,
            _ => all.float(0, at),
        };
        self.layout.view().offsets().map(value).collect()
    }

    /// Runs a kernel that writes this array, handing it `group` parts at a time.
    fn computed_by(&self, kernel: &dyn Kernel, group: usize) -> Vec<f64> {
        let (needs, mut private, mut shared) =
            (kernel.needs(), Buffer::default(), Buffer::default());
        private.reserve(needs.scratch, &Context::host()).unwrap();
        shared.reserve(needs.shared, &Context::host()).unwrap();
        // SAFETY: the memory is this test's, and the kernel was made from live arrays.
        unsafe {
            self.block.host_ptr().unwrap().write_bytes(0xFF, self.block.len());
            private.ptr().0.write_bytes(0xFF, private.len());
            for phase in 0..needs.phases {
                for parts in pieces(0..kernel.phase(phase).parts, group) {
                    let parts = Parts::new(parts).sharing(shared.ptr().0, needs.shared, phase);
                    kernel.run(phase, parts, private.scratch()).unwrap();
                }
            }
        }
        self.values()
    }

    /// Checks a kernel's results, and that they do not depend on how its parts are grouped.
    #[track_caller]
    fn check(&self, kernel: &dyn Kernel, want: &[f64], case: &str) -> Vec<f64> {
        let tolerance = match self.dtype {
            DType::F64 => 1e-12,
            DType::F32 => 5e-6,
            DType::F16 => 1e-3,
            DType::BF16 => 8e-3,
            _ => 0.0,
        };
        let largest = want.iter().filter(|x| x.is_finite()).fold(1.0, |most, x| x.abs().max(most));
        let got = self.computed_by(kernel, usize::MAX);
        for (at, (got, want)) in got.iter().zip(want).enumerate() {
            let close = got == want || (got - want).abs() <= tolerance * largest;
            assert!(close, "{case} in {}: element {at} is {got}, not {want}", self.dtype);
        }
        for group in [1, 3] {
            assert!(self.computed_by(kernel, group) == got, "{case}: groups of {group} differ");
        }
        got
    }
}

/// A level and a seed for each case.
fn cases(count: u64) -> impl Iterator<Item = (Level, Dice, String)> {
    let levels = move |seed| {
        Level::all().map(move |level| (level, Dice(seed), format!("{} case {seed}", level.isa())))
    };
    (0..count).flat_map(levels)
}

fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut index = [0; N];
        for axis in (0..N).rev() {
            (index[axis], flat) = (flat % shape[axis], flat / shape[axis]);
        }
        index
    })
}

fn matmul(level: Level, [left, right, output]: [&Array; 3]) -> Slot {
    let (factors, mut slot) = (Factors::of_matmul(&left.input(), &right.input()), Slot::default());
    factors
        .lower(Routines::new(level, output.dtype), (output.target(), None), None, &mut slot)
        .unwrap();
    slot
}

fn images(level: Level, [input, output]: [&Array; 2], settings: [[usize; 2]; 4]) -> Images {
    Images::new(
        Routines::new(level, output.dtype),
        (&input.input(), &output.target()),
        settings,
        None,
    )
}

/// Rows, columns and depth around the edges of tiles, panels, blocks and spans.
fn product_size(dice: &mut Dice) -> [usize; 3] {
    loop {
        let rows = dice.pick(&[1, 1, 2, 3, 5, 7, 13, 50, 70]);
        let columns = dice.pick(&[1, 1, 3, 8, 17, 27, 64, 128, 300]);
        let depth = dice.pick(&[0, 1, 6, 33, 256, 259, 600, 16_400, 33_000]);
        if rows * columns * depth < 1 << 21 && (rows + columns) * depth < 1 << 18 {
            return [rows, columns, depth];
        }
    }
}

#[test]
fn matmul_matches_a_plain_loop() {
    for (level, mut dice, case) in cases(250) {
        let dtype = dice.pick(&[FLOATS.as_slice(), &[DType::I32, DType::I64]].concat());
        let ([m, n, k], count) = (product_size(&mut dice), dice.pick(&[1, 2]));
        let [lefts, rights] = dice.pick(&[[count, count], [1, count], [count, 1]]);
        let (left, right) = (dice.array(dtype, &[lefts, m, k]), dice.array(dtype, &[rights, k, n]));
        let (output, a, b) = (dice.array(dtype, &[count, m, n]), left.values(), right.values());
        let sum = |[at, i, j]: [usize; 3]| -> f64 {
            (0..k).map(|p| a[(at % lefts * m + i) * k + p] * b[(at % rights * k + p) * n + j]).sum()
        };
        let want: Vec<_> = indices([count, m, n]).map(sum).collect();
        output.check(matmul(level, [&left, &right, &output]).get().unwrap(), &want, &case);
    }
}

#[test]
fn linear_gives_the_same_bits_with_a_packed_weight() {
    let mut packed_cases = 0;
    for (level, mut dice, case) in cases(300) {
        let sizes = [product_size(&mut dice), product_size(&mut dice), [5, 3, 1100]];
        let (stored, [m, n, k]) = (dice.pick(&FLOATS), dice.pick(&sizes));
        let dtype = dice.pick(&[stored, stored.compute()]);
        let (input, weight) = (dice.array(dtype, &[m, k]), dice.array(stored, &[n, k]));
        let (bias, output) = (dice.array(dtype, &[n]), dice.array(dtype, &[m, n]));
        let (x, w, b) = (input.values(), weight.values(), bias.values());
        let sum =
            |[i, j]: [usize; 2]| b[j] + (0..k).map(|p| x[i * k + p] * w[j * k + p]).sum::<f64>();
        let lower = |frozen: Option<Frozen<'_>>, slot: &mut Slot| {
            let factors = Factors::of_linear(&input.input(), &weight.input(), Some(bias.input()));
            factors
                .lower(Routines::new(level, dtype), (output.target(), None), frozen, slot)
                .unwrap();
        };
        let want: Vec<_> = indices([m, n]).map(sum).collect();
        packed_cases += output.check_frozen(&weight, lower, (&want, &case));
    }
    assert!(packed_cases > 20);
}

#[test]
fn millions_of_terms_stay_accurate() {
    let (mut dice, terms) = (Dice(1), 1 << 23);
    let tenth = Context::host().block_from_bytes(&0.1f32.to_le_bytes()).unwrap();
    let filled = |shape: [usize; 2]| Array {
        block: tenth.clone(),
        dtype: DType::F32,
        layout: View::new(&shape, &[0, 0], 0).unwrap().into(),
    };
    for side in [1, 2] {
        let (left, right) = (filled([side, terms]), filled([terms, side]));
        let output = dice.array(DType::F32, &[side, side]);
        let slot = matmul(Level::all().last().unwrap(), [&left, &right, &output]);
        output.check(
            slot.get().unwrap(),
            &[terms as f64 * f64::from(0.1f32).powi(2); 4],
            "a constant",
        );
    }
}

#[test]
fn attention_matches_a_plain_loop() {
    for (level, mut dice, case) in cases(120) {
        let (dtype, causal, scale) =
            (dice.pick(&FLOATS), dice.below(2) == 0, dice.pick(&[0.3, -1.0]));
        let (m, n) = (dice.pick(&[1, 3, 4, 13, 70]), dice.pick(&[0, 1, 9, 130, 300]));
        let (d, e, shared) =
            (dice.pick(&[0, 5, 32, 41]), dice.pick(&[1, 8, 35]), dice.pick(&[1, 2]));
        let inputs =
            [[2, m, d], [shared, n, d], [shared, n, e]].map(|shape| dice.array(dtype, &shape));
        let mask_rows = dice.pick(&[0, 1, m]);
        let (mask, output) =
            (dice.array(DType::Bool, &[mask_rows, n]), dice.array(dtype, &[2, m, e]));
        let ([q, k, v], allowed, mut want) =
            (inputs.each_ref().map(Array::values), mask.values(), vec![]);
        for [head, i] in indices([2, m]) {
            let sees = |&j: &usize| {
                (!causal || j + m <= i + n)
                    && (mask_rows == 0 || allowed[i % mask_rows * n + j] != 0.0)
            };
            let score = |j: usize| -> f64 {
                (0..d).map(|p| q[(head * m + i) * d + p] * k[(head % shared * n + j) * d + p]).sum()
            };
            let weights: Vec<_> =
                (0..n).filter(sees).map(|j| (j, (scale * score(j)).exp())).collect();
            let total: f64 = weights.iter().map(|pair| pair.1).sum();
            let mixed = |p| {
                weights
                    .iter()
                    .map(|(j, w)| w / total * v[(head % shared * n + j) * e + p])
                    .sum::<f64>()
            };
            want.extend((0..e).map(mixed));
        }
        let (inputs, mask) =
            (inputs.each_ref().map(Array::input), (mask_rows > 0).then(|| mask.input()));
        let lower =
            if dtype == DType::F64 { attention::lower::<f64> } else { attention::lower::<f32> };
        let (action, mut slot) =
            (Action::Attention { causal, window: None, scale }, Slot::default());
        lower(Routines::new(level, dtype), action, inputs, mask, output.target(), &mut slot);
        output.check(slot.get().unwrap(), &want, &case);
    }
}

/// A window's settings and the input and output sizes that go with them.
struct Geometry {
    settings: [[usize; 2]; 4],
    input: [usize; 2],
    output: [usize; 2],
}

impl Geometry {
    fn new(dice: &mut Dice, dilations: &[usize]) -> Self {
        loop {
            let choices = [
                &[1, 2, 3, 3, 18][..],
                &[1, 1, 2, 3],
                &[0, 1, 1, 4],
                dilations,
                &[1, 4, 7, 7, 19, 40, 135],
            ];
            let [mut kernel, mut stride, padding, mut dilation, input] =
                choices.map(|from| [dice.pick(from), dice.pick(from)]);
            if dice.below(3) == 0 {
                (kernel, stride, dilation) =
                    ([dice.pick(&[1, 3, 3]); 2], [dice.pick(&[1, 1, 2]); 2], [1; 2]);
            }
            let extent = |axis: usize| {
                let room = (input[axis] + 2 * padding[axis])
                    .checked_sub((kernel[axis] - 1) * dilation[axis] + 1);
                room.map(|room| room / stride[axis] + 1)
            };
            if let (Some(height), Some(width)) = (extent(0), extent(1)) {
                return Self {
                    settings: [kernel, stride, padding, dilation],
                    input,
                    output: [height, width],
                };
            }
        }
    }

    /// What each tap sees of a plane.
    fn window<'a>(
        &'a self,
        values: &'a [f64],
        plane: usize,
        pixel: [usize; 2],
    ) -> impl Iterator<Item = Option<f64>> + 'a {
        let ([kernel, stride, padding, dilation], [height, width]) = (self.settings, self.input);
        indices(kernel).map(move |tap| {
            let [y, x] = [0, 1].map(|axis| {
                (pixel[axis] * stride[axis] + tap[axis] * dilation[axis])
                    .wrapping_sub(padding[axis])
            });
            (y < height && x < width).then(|| values[(plane * height + y) * width + x])
        })
    }
}

#[test]
fn conv2d_matches_a_plain_loop() {
    for (level, mut dice, case) in cases(140) {
        let (stored, geometry) = (dice.pick(&FLOATS), Geometry::new(&mut dice, &[1, 1, 2]));
        let dtype = dice.pick(&[stored, stored.compute()]);
        let ([h, w], [oh, ow], [kh, kw]) = (geometry.input, geometry.output, geometry.settings[0]);
        let [groups, c, o] = dice.pick(&[
            [1, 3, 50],
            [2, 2, 3],
            [1, 33, 35],
            [1, 32, 52],
            [7, 1, 1],
            [35, 1, 2],
            [1, 0, 2],
        ]);
        if groups * c * o * kh * kw * oh * ow > 1 << 23 {
            continue;
        }
        let (input, weight) = (
            dice.array(dtype, &[2, groups * c, h, w]),
            dice.array(stored, &[groups * o, c, kh, kw]),
        );
        let (bias, output) =
            (dice.array(dtype, &[groups * o]), dice.array(dtype, &[2, groups * o, oh, ow]));
        let (x, filters, b) = (input.values(), weight.values(), bias.values());
        let sum = |[image, filter, y, z]: [usize; 4]| {
            let seen = (0..c).flat_map(|channel| {
                geometry.window(&x, (image * groups + filter / o) * c + channel, [y, z])
            });
            seen.zip(&filters[filter * c * kh * kw..])
                .fold(b[filter], |sum, (x, w)| sum + x.unwrap_or(0.0) * w)
        };
        let want: Vec<_> = indices([2, groups * o, oh, ow]).map(sum).collect();
        let images = images(level, [&input, &output], geometry.settings);
        let filters = Filters::new(&weight.input(), Some(bias.input()));
        let lower = |frozen: Option<Frozen<'_>>, slot: &mut Slot| {
            conv::lower(images, output.target(), (filters, frozen), groups, slot).unwrap();
        };
        output.check_frozen(&weight, lower, (&want, &case));
    }
}

#[test]
fn a_vast_window_visits_only_its_image() {
    let mut dice = Dice(3);
    let (input, output) =
        (dice.array(DType::F32, &[1, 1, 1, 1]), dice.array(DType::F32, &[1, 1, 2, 2]));
    let settings = [[1 << 30; 2], [(1 << 30) - 1; 2], [(1 << 30) - 1; 2], [1; 2]];
    let images = images(Level::all().last().unwrap(), [&input, &output], settings);
    output.check(
        &Stencil::new(images, Kind::Max, output.target()),
        &[input.values()[0]; 4],
        "a vast window",
    );
}

#[test]
fn pools_match_a_plain_loop() {
    for (level, mut dice, case) in cases(80) {
        let (dtype, geometry, c) =
            (dice.pick(&FLOATS), Geometry::new(&mut dice, &[1]), dice.pick(&[1, 3, 37]));
        let ([h, w], [oh, ow], [kh, kw]) = (geometry.input, geometry.output, geometry.settings[0]);
        let (input, output) =
            (dice.array(dtype, &[2, c, h, w]), dice.array(dtype, &[2, c, oh, ow]));
        let (x, max) = (input.values(), dice.below(2) == 0);
        let fold = |[plane, y, z]: [usize; 3]| match geometry.window(&x, plane, [y, z]).flatten() {
            seen if max => seen.fold(f64::NEG_INFINITY, f64::max),
            seen => seen.sum::<f64>() / (kh * kw) as f64,
        };
        let images = images(level, [&input, &output], geometry.settings);
        let kernel =
            Stencil::new(images, if max { Kind::Max } else { Kind::Mean }, output.target());
        output.check(&kernel, &indices([2 * c, oh, ow]).map(fold).collect::<Vec<_>>(), &case);
    }
}
