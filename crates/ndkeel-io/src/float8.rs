//! The floats of eight bits, which load as float16. That holds each of their values exactly.

use ndkeel_core::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Float8 {
    /// Four bits of exponent and three of fraction, with no infinity and one NaN of each sign.
    E4m3fn,
    /// The upper half of a float16.
    E5m2,
}

impl Float8 {
    /// Widens the bytes in the front half of `buffer` to fill it.
    pub(crate) fn widen(self, buffer: &mut [u8]) {
        let table: [_; 256] = std::array::from_fn(|byte| self.value(byte as u16).to_le_bytes());
        for n in (0..buffer.len() / 2).rev() {
            [buffer[2 * n], buffer[2 * n + 1]] = table[usize::from(buffer[n])];
        }
    }

    fn value(self, byte: u16) -> f16 {
        match (self, byte & 0x7f) {
            (Self::E5m2, _) => f16::from_bits(byte << 8),
            (Self::E4m3fn, 0x7f) => f16::NAN,
            // In a float16's places, the exponent's bias is eight too many.
            (Self::E4m3fn, size) => {
                f16::from_bits((byte & 0x80) << 8 | size << 7) * f16::from_f32(256.0)
            }
        }
    }
}
