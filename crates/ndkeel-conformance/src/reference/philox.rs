//! Philox-4x32-10, from its description in Salmon et al., "Parallel random numbers: as easy as
//! 1, 2, 3".

/// The words of one stream of a seed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    pub(crate) seed: u64,
    pub(crate) number: u64,
}

impl Stream {
    /// The `n`-th word, which has 32 bits.
    pub(crate) fn word(self, n: usize) -> u64 {
        const LOW: u64 = u32::MAX as u64;
        let block = n as u64 / 4;
        let mut x = [block & LOW, block >> 32, self.number & LOW, self.number >> 32];
        for round in 0..10 {
            let first = ((self.seed & LOW) + round * 0x9E37_79B9) & LOW;
            let second = ((self.seed >> 32) + round * 0xBB67_AE85) & LOW;
            let (p, q) = (x[0] * 0xD251_1F53, x[2] * 0xCD9E_8D57);
            x = [q >> 32 ^ x[1] ^ first, q & LOW, p >> 32 ^ x[3] ^ second, p & LOW];
        }
        x[n % 4]
    }

    /// The `n`-th pair of words, low word first.
    pub(crate) fn pair(self, n: usize) -> u64 {
        self.word(2 * n) | self.word(2 * n + 1) << 32
    }
}

#[test]
fn it_gives_the_published_words() {
    let words = [0, 1, 2, 3].map(|n| Stream { seed: 0, number: 0 }.word(n));
    assert_eq!(words, [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
}
