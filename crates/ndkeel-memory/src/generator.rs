//! The state of a context's random numbers.
//!
//! The numbers themselves come from a counter-based generator, as a pure function of a seed, a
//! stream number and an element's index. So the only state is which streams have been used.

use parking_lot::Mutex;

/// A seed, and the first of its streams that is still unused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GeneratorState {
    seed: u64,
    stream: u64,
}

impl GeneratorState {
    /// The state with these parts, as when it is loaded from a checkpoint.
    pub const fn new(seed: u64, stream: u64) -> Self {
        Self { seed, stream }
    }

    /// The seed.
    pub const fn seed(self) -> u64 {
        self.seed
    }

    /// The next stream to be handed out.
    pub const fn stream(self) -> u64 {
        self.stream
    }
}

/// Hands out random streams, each once. A new one has the seed 0.
#[derive(Debug, Default)]
pub struct Generator(Mutex<GeneratorState>);

impl Generator {
    /// Starts again from the first stream of `seed`.
    pub fn seed(&self, seed: u64) {
        self.restore(GeneratorState::new(seed, 0));
    }

    /// The present state.
    pub fn save(&self) -> GeneratorState {
        *self.0.lock()
    }

    /// Goes to a state, after which the draws that followed it come again.
    pub fn restore(&self, state: GeneratorState) {
        *self.0.lock() = state;
    }

    /// A state for another generator, with a seed derived from this one's next stream.
    pub fn split(&self) -> GeneratorState {
        let (seed, stream) = self.reserve(1);
        GeneratorState::new(mix(mix(seed) ^ stream), 0)
    }

    /// Takes `count` consecutive streams, and returns the seed and the first of them.
    pub fn reserve(&self, count: u64) -> (u64, u64) {
        let mut state = self.0.lock();
        let first = state.stream;
        state.stream = first.wrapping_add(count);
        (state.seed, first)
    }
}

/// One step of SplitMix64: a bijection in which each input bit affects every output bit.
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}
