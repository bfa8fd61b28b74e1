//! The ops on the blocks of quantised weights.

use ndkeel::{BlockFormat, DType, Op};

use super::Row;
use super::layers::{batch_for, bias, product, sides};
use crate::draw::Draw;
use crate::reference::{Array, Num, round};

pub(super) const ROWS: &[Row] = &[
    (Op::QUANTIZE, quantize),
    (Op::DEQUANTIZE, dequantize),
    (Op::QUANTIZED_LINEAR, linear),
    (Op::INTEGER_LINEAR, integer_linear),
];

fn bytes(shape: &[usize], bytes: Vec<u8>) -> Array {
    Array::from_bytes(DType::U8, shape, &bytes)
}

/// The argument `blocks`, whose rows hold `count` blocks of any bytes that give weights of a moderate
/// size. The weights come back.
fn blocks(d: &mut Draw, format: BlockFormat, rows: &[usize], count: usize) -> Array {
    let kinds: Vec<_> = (0..7).map(|_| block(d, format)).collect();
    let (mut stored, mut weights) = (Vec::new(), Vec::new());
    for _ in 0..rows.iter().product::<usize>() * count {
        let (block, own) = &kinds[d.below(kinds.len())];
        stored.extend(block);
        weights.extend(own);
    }
    d.given("blocks", bytes(&[rows, &[count * format.bytes()]].concat(), stored));
    floats(d, DType::F32, &[rows, &[count * format.elements()]].concat(), weights)
}

fn block(d: &mut Draw, format: BlockFormat) -> (Vec<u8>, Vec<f32>) {
    let (mut block, mut weights) = (vec![0; format.bytes()], vec![0.0f32; format.elements()]);
    while !(weights.iter().all(|it| it.abs() < 4.0) && weights.iter().any(|it| it.abs() > 0.05)) {
        block.fill_with(|| d.word() as u8);
        format.decode(&block, &mut weights);
    }
    (block, weights)
}

fn floats(d: &Draw, dtype: DType, shape: &[usize], values: Vec<f32>) -> Array {
    let mut values = values.into_iter().map(|it| d.exact(round(it.into(), dtype), dtype));
    Array::build(dtype, shape, |_| Num::Real(values.next().expect("there is one for each place")))
}

/// Runs of 32 that rounding to `least..=most` leaves as they are: such integers, of which one is
/// `least`, times a power of two. Each comes with its power and its integers.
fn exact_runs(d: &mut Draw, count: usize, [least, most]: [i64; 2]) -> Vec<(f32, [i8; 32])> {
    let run = |d: &mut Draw| {
        let mut codes = [(); 32].map(|()| d.int(least + 1..=most) as i8);
        codes[d.below(32)] = least as i8;
        (d.pick(&[1.0 / 512.0, 1.0 / 64.0, 1.0 / 32.0]), codes)
    };
    (0..count).map(|_| run(d)).collect()
}

fn given_runs(d: &mut Draw, rows: &[usize], count: usize, runs: &[(f32, [i8; 32])]) -> Array {
    let values = runs.iter().flat_map(|(scale, codes)| codes.map(|code| scale * f32::from(code)));
    let x = floats(d, d.dtype, &[rows, &[32 * count]].concat(), values.collect());
    d.given("x", x)
}

fn quantize(d: &mut Draw) -> Array {
    let format = d.pick(&[BlockFormat::Q8_0, BlockFormat::Q4_0]);
    let (rows, count) = (d.batch(), d.pick(&[0, 1, 2, 5, 130]));
    let levels = if format == BlockFormat::Q8_0 { [-127, 127] } else { [-8, 7] };
    let runs = exact_runs(d, rows.iter().product::<usize>() * count, levels);
    given_runs(d, &rows, count, &runs);
    d.arg("format", format);
    let block = |(scale, codes): &(f32, [i8; 32])| {
        let nibbles = (0..16).map(|n| ((codes[n] + 8) as u8) | ((codes[n + 16] + 8) as u8) << 4);
        let codes: Vec<u8> = match format {
            BlockFormat::Q8_0 => codes.map(|code| code as u8).into(),
            _ => nibbles.collect(),
        };
        [&ndkeel::f16::from_f32(*scale).to_le_bytes(), &codes[..]].concat()
    };
    bytes(&[&rows[..], &[count * format.bytes()]].concat(), runs.iter().flat_map(block).collect())
}

fn dequantize(d: &mut Draw) -> Array {
    let (format, rows, count) = (d.pick(BlockFormat::ALL), d.batch(), d.pick(&[0, 1, 2, 3, 17]));
    let weights = blocks(d, format, &rows, count);
    d.arg("format", format);
    let dtype = d.option("dtype", &[DType::F32, DType::F16, DType::BF16]);
    floats(d, dtype, &weights.shape, weights.data.iter().map(|it| it.real().value as f32).collect())
}

fn linear(d: &mut Draw) -> Array {
    let (format, count) = (d.pick(BlockFormat::ALL), d.pick(&[0, 1, 1, 2, 3, 3]));
    let (k, [m, n]) = (
        count * format.elements(),
        match d.below(8) {
            0 => [1, d.long_extent().min(300)],
            1 => [d.long_extent().min(130), 3],
            _ => [d.extent().min(17), d.extent()],
        },
    );
    let rows = if d.chance(0.1) { vec![] } else { [batch_for(d, [m, k, n]), vec![m]].concat() };
    let height = rows.iter().product::<usize>();
    let runs = exact_runs(d, height * k / 32, [-127, 127]);
    let x = given_runs(d, &rows, k / 32, &runs).reshape(&[height, k]);
    let mut weights = blocks(d, format, &[n], count);
    // Only the kernel for 16 rows and columns or more does, so the others get no room for it.
    if d.precision.rounds_weights && height.min(n) >= 16 {
        for weight in &mut weights.data {
            let mut own = weight.real();
            own.error += (round(own.value, DType::F16) - own.value).abs();
            *weight = Num::Real(own);
        }
    }
    let y = product(&x, &weights.permute(&[1, 0]));
    d.arg("format", format);
    let bias = bias(d, n, true);
    let y = Array::build(d.dtype, &y.shape, |index| y.at(index).real() + bias[index[1]]);
    y.reshape(&[rows, vec![n]].concat())
}

/// Bytes of which many are extremes, since those are what a kernel could saturate on. Some
/// tensors have only about half the range, as quantisers leave weights, for which a kernel may differ.
fn given_bytes(d: &mut Draw, name: &'static str, dtype: DType, shape: &[usize]) -> Vec<i32> {
    let [least, most] = d.pick(&[[-128, 127], [-128, 127], [-64, 64], [-128, 0], [-64, 65]]);
    let byte = |d: &mut Draw| {
        let signed =
            if d.chance(0.2) { d.pick(&[least, -1, 0, most]) } else { d.int(least..=most) };
        signed as u8 ^ if dtype == DType::I8 { 0 } else { 128 }
    };
    let stored: Vec<_> = (0..shape.iter().product()).map(|_| byte(d)).collect();
    d.given(name, Array::from_bytes(dtype, shape, &stored));
    stored
        .into_iter()
        .map(|it| if dtype == DType::I8 { (it as i8).into() } else { it.into() })
        .collect()
}

fn integer_linear(d: &mut Draw) -> Array {
    let [m, k, n] = sides(d);
    let rows = if d.chance(0.1) { vec![] } else { [batch_for(d, [m, k, n]), vec![m]].concat() };
    let (own, other) = (d.dtype, d.pick(&[DType::I8, DType::U8]));
    let x = given_bytes(d, "x", own, &[&rows[..], &[k]].concat());
    let weight = given_bytes(d, "weight", other, &[n, k]);
    let (of_x, of_weight) =
        (given_bytes(d, "x_zero", own, &[])[0], given_bytes(d, "weight_zero", other, &[n]));
    let dtype = d.option("dtype", &[DType::I32, DType::F32]);
    let element = |at: usize| {
        let term = |inner| {
            (x[at / n * k + inner] - of_x) * (weight[at % n * k + inner] - of_weight[at % n])
        };
        let sum = (0..k).map(term).fold(0, i32::wrapping_add);
        if dtype == DType::I32 { sum.to_le_bytes() } else { (sum as f32).to_le_bytes() }
    };
    let shape = [rows, vec![n]].concat();
    Array::from_bytes(
        dtype,
        &shape,
        &(0..shape.iter().product()).flat_map(element).collect::<Vec<_>>(),
    )
}
