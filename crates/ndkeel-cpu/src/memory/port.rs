//! Lets a kernel that computes on contiguous rows of one dtype read and write any operand.

use ndkeel_core::DType;

use super::scratch::Scratch;
use super::tile::{Tile, TileMut};
use super::tiling::{Input, Running, Source};
use crate::loops::{LANES, Loop, converter};
use crate::simd::Level;

/// The two buffers through which a [`Port`] brings a tile that it cannot use in place.
#[derive(Default)]
pub(crate) struct Staging<'a> {
    /// In the operand's dtype.
    raw: &'a mut [u8],
    /// In the kernel's dtype.
    tile: &'a mut [u8],
}

/// The way between an operand's tiles and a kernel's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Port {
    convert: Option<Loop>,
    level: Level,
    /// Whether the kernel works on the operand's own memory.
    pub(crate) is_direct: bool,
    /// The bytes in an element of the operand, and in one as the kernel has it.
    sizes: [u8; 2],
}

impl Port {
    /// For reading elements of `stored` as `dtype`, from tiles with this step across.
    #[inline]
    pub(crate) fn reading(level: Level, stored: DType, dtype: DType, across: isize) -> Self {
        let convert = differ(stored, dtype).then(|| converter(level, stored, dtype));
        let sizes = [stored.size() as u8, dtype.size() as u8];
        Self { convert, level, is_direct: across == 1 && convert.is_none(), sizes }
    }

    /// For writing values of `dtype` as `stored`.
    #[inline]
    pub(crate) fn writing(level: Level, stored: DType, dtype: DType, across: isize) -> Self {
        let port = Self::reading(level, dtype, stored, across);
        Self { sizes: [port.sizes[1], port.sizes[0]], ..port }
    }

    /// The bytes of each buffer of a [`Staging`].
    #[inline]
    fn buffers(&self, elements: usize) -> [usize; 2] {
        let bytes = |needed: bool, size: u8| {
            elements.saturating_mul(usize::from(needed) * usize::from(size))
        };
        [bytes(self.convert.is_some(), self.sizes[0]), bytes(!self.is_direct, self.sizes[1])]
    }

    /// The scratch bytes that [`stage`](Self::stage) takes.
    #[inline]
    pub(crate) fn room(&self, elements: usize) -> usize {
        let [raw, tile] = self.buffers(elements);
        Scratch::room::<u8>(raw).saturating_add(Scratch::room::<u8>(tile))
    }

    /// Sets memory aside for tiles of up to `elements`.
    #[inline]
    pub(crate) fn stage<'a>(&self, scratch: &mut Scratch<'a>, elements: usize) -> Staging<'a> {
        if self.is_direct {
            return Staging::default();
        }
        let [raw, tile] = self.buffers(elements);
        Staging { raw: scratch.take(raw), tile: scratch.take(tile) }
    }

    /// Has `fill` compute a tile, and delivers it.
    #[inline]
    pub(crate) fn write(
        &self,
        staging: &mut Staging<'_>,
        mut to: TileMut<'_>,
        fill: impl FnOnce(TileMut<'_>),
    ) {
        let shape = to.view().shape();
        fill(match self.is_direct {
            true => to.lend(),
            false => TileMut::packed(staging.tile, self.sizes[1].into(), shape),
        });
        if !self.is_direct {
            self.deliver(staging, to);
        }
    }

    /// Brings a tile into the staging.
    pub(crate) fn fetch<'a>(&self, staging: &'a mut Staging<'_>, from: Tile<'_>) -> TileMut<'a> {
        let mut tile = TileMut::packed(staging.tile, self.sizes[1].into(), from.shape());
        match self.convert {
            None => tile.copy_from(self.level, from),
            Some(convert) if suits_a_loop(from) => convert_rows(convert, tile.lend(), from),
            Some(convert) => {
                let mut raw = TileMut::packed(staging.raw, self.sizes[0].into(), from.shape());
                raw.copy_from(self.level, from);
                convert_rows(convert, tile.lend(), raw.view());
            }
        }
        tile
    }

    /// Writes out the tile that is in the staging.
    pub(crate) fn deliver(&self, staging: &mut Staging<'_>, to: TileMut<'_>) {
        let tile = TileMut::packed(staging.tile, self.sizes[1].into(), to.view().shape());
        self.deliver_from(tile.view(), &mut Staging { raw: staging.raw, tile: &mut [] }, to);
    }

    /// Writes out a packed tile that lies elsewhere.
    #[inline]
    pub(crate) fn deliver_from(
        &self,
        tile: Tile<'_>,
        staging: &mut Staging<'_>,
        mut to: TileMut<'_>,
    ) {
        let shape = tile.shape();
        match self.convert {
            None => to.copy_from(self.level, tile),
            Some(convert) if suits_a_loop(to.view()) => convert_rows(convert, to, tile),
            Some(convert) => {
                let mut raw = TileMut::packed(staging.raw, self.sizes[0].into(), shape);
                convert_rows(convert, raw.lend(), tile);
                to.copy_from(self.level, raw.view());
            }
        }
    }
}

/// An input, seen as tiles with contiguous rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader {
    pub(crate) source: Source,
    /// Down and across a tile.
    pub(crate) steps: [isize; 2],
    pub(crate) port: Port,
}

impl Reader {
    #[inline]
    pub(crate) fn new(level: Level, x: &Input<'_>, dtype: DType, steps: [isize; 2]) -> Self {
        Self { source: x.source(), steps, port: Port::reading(level, x.dtype, dtype, steps[1]) }
    }

    #[inline]
    pub(crate) fn load<'a>(
        &self,
        running: Running<'a>,
        staging: &'a mut Staging<'_>,
        offset: isize,
        shape: [usize; 2],
    ) -> Tile<'a> {
        let tile = self.source.tile(running, offset, self.steps, shape);
        if self.port.is_direct { tile } else { self.port.fetch(staging, tile).into_view() }
    }
}

/// Whether a conversion can work on a tile in place, in runs that are worth a call.
fn suits_a_loop(tile: Tile<'_>) -> bool {
    tile.is_packed() || tile.has_rows() && tile.columns() >= LANES
}

fn convert_rows(convert: Loop, to: TileMut<'_>, from: Tile<'_>) {
    let is_packed = from.is_packed() && to.view().is_packed();
    let (mut to, from) = if is_packed { (to.flat(), from.flat()) } else { (to, from) };
    (0..from.rows()).for_each(|row| convert.apply(to.bytes(row), [from.bytes(row); 3]));
}

/// Whether converting changes any bits.
#[inline]
fn differ(a: DType, b: DType) -> bool {
    a != b && !(a.is_integer() && b.is_integer() && a.size() == b.size())
}
