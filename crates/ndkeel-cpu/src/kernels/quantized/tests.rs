//! Every kind of register that this machine has, of which a runtime uses only the best.

use bytemuck::Zeroable;
use ndkeel_core::BlockFormat;

use super::activations::{Activations, RUN, round};
use super::product::{Loops, TILE_ROWS};
use crate::simd::Level;

/// More than one stretch.
const DEPTH: usize = 768;

fn noise(seed: u64) -> impl FnMut() -> u8 {
    let mut state = seed;
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    }
}

/// A row of blocks with weights of a moderate size. Every other block has its codes at their extremes.
fn row(format: BlockFormat, next: &mut impl FnMut() -> u8) -> (Vec<u8>, Vec<f32>) {
    let (mut blocks, mut weights) = (vec![0; format.row_bytes(DEPTH).unwrap()], vec![0f32; DEPTH]);
    let pairs = blocks.chunks_mut(format.bytes()).zip(weights.chunks_mut(format.elements()));
    for (n, (block, weights)) in pairs.enumerate() {
        while !(weights.iter().all(|it| it.abs() < 8.0) && weights.iter().any(|it| it.abs() > 0.1))
        {
            block.fill_with(|| if n % 2 == 0 && next() > 30 { 255 } else { next() });
            format.decode(block, weights);
        }
    }
    (blocks, weights)
}

#[test]
fn every_register_gives_the_product_of_every_format_for_one_row_and_for_tiles() {
    let next = &mut noise(7);
    // Each run reaches 127, so rounding loses nothing. The first row would overflow a careless sum.
    let mut x = [(); TILE_ROWS].map(|()| [(); DEPTH].map(|()| f32::from((next() as i8).max(-127))));
    x.iter_mut().flatten().step_by(RUN).for_each(|x| *x = -127.0);
    x[0].fill(127.0);
    for &format in BlockFormat::ALL {
        let rows: Vec<_> = (0..32).map(|_| row(format, next)).collect();
        for (level, extensions) in Level::all().flat_map(|level| [(level, false), (level, true)]) {
            let loops = Loops::new(level, extensions, format);
            let blocks: Vec<_> = rows[..loops.strip].iter().map(|row| &row.0[..]).collect();
            let mut strip = blocks.concat();
            (loops.pack)(loops.packing, &blocks, &mut strip);

            let mut tile = [[Activations::zeroed(); TILE_ROWS]; DEPTH / RUN];
            for (n, x) in x.iter().enumerate() {
                round(level)(x, loops.meeting, &mut tile.as_flattened_mut()[n..], TILE_ROWS);
            }
            let mut tiled = vec![0.0; TILE_ROWS * loops.strip];
            (loops.tiles)(&strip, &tile, &mut tiled, loops.strip);
            for (n, tiled) in tiled.chunks(loops.strip).enumerate() {
                let mut alone = vec![0.0; loops.strip];
                (loops.one_row)(&strip, &tile.map(|run| run[n]), &mut alone);
                assert_eq!(alone, tiled, "{format} on {level:?}");
                for (&got, (_, weights)) in alone.iter().zip(&rows) {
                    let terms = weights.iter().zip(x[n]).map(|(&w, x)| f64::from(w) * f64::from(x));
                    let (want, size) =
                        (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
                    let error = (f64::from(got) - want).abs();
                    assert!(
                        error <= 1e-6 * size,
                        "{format} on {level:?} {extensions}: {got}, not {want}"
                    );
                }
            }
        }
    }
}
