//! Rounding weights to blocks, with the bytes that ggml gives. The other formats need a search.

use half::f16;

use super::BlockFormat;
use crate::{Result, ensure};

impl BlockFormat {
    /// Fails unless [`encode`](Self::encode) makes this format: Q8_0 or Q4_0.
    pub fn ensure_encodable(self) -> Result<()> {
        let able = matches!(self, Self::Q8_0 | Self::Q4_0);
        ensure!(able, Unsupported, "{self} can be read but not made; Q8_0 and Q4_0 can be both");
        Ok(())
    }

    /// Rounds weights to whole blocks, as far as both slices reach. A NaN spoils its block.
    pub fn encode(self, weights: &[f32], blocks: &mut [u8]) -> Result<()> {
        self.ensure_encodable()?;
        for (weights, block) in
            weights.as_chunks::<32>().0.iter().zip(blocks.chunks_exact_mut(self.bytes()))
        {
            let size = |weight: f32| weight.abs().to_bits();
            let extreme = weights
                .iter()
                .fold(weights[0], |far, &it| if size(it) > size(far) { it } else { far });
            let scale = if self == Self::Q8_0 { extreme.abs() / 127.0 } else { extreme / -8.0 };
            let inverse = if scale == 0.0 { 0.0 } else { scale.recip() };
            let (head, codes) = block.split_at_mut(2);
            head.copy_from_slice(&f16::from_f32(scale).to_le_bytes());
            let nibble = |n: usize| ((weights[n] * inverse + 8.5) as u8).min(15);
            for (n, code) in codes.iter_mut().enumerate() {
                *code = match self {
                    Self::Q8_0 => (weights[n] * inverse).round() as i8 as u8,
                    _ => nibble(n) | nibble(n + 16) << 4,
                };
            }
        }
        Ok(())
    }
}
