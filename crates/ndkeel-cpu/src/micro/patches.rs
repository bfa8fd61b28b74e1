//! The patches of an image: a matrix whose rows are (channel, tap) pairs and whose columns are output
//! pixels.

use std::ops::Range;

use super::Routines;
use super::gather::{ANY_STEP, Load, PlaneReader, has_steps};
use super::panels::{PanelsMut, RawPanels};
use super::tile::DEPTH_BLOCK;
use super::windows::{Interior, Pixels, TapLoad, Windows};
use crate::memory::tile::Stack;
use crate::simd::copy::Strided;
use crate::simd::{MAX_LANES, Vector};

pub(super) type Loop = unsafe fn(&Patches<'_>, PlaneReader);

pub(super) struct Patches<'a> {
    windows: &'a Windows,
    /// One row for each channel, which starts at that channel's plane.
    planes: Strided,
    rows: Range<usize>,
    pixels: Range<usize>,
    to: RawPanels,
}

impl Routines {
    /// Writes a block of the patches to panels that have room for whole vectors.
    #[inline]
    pub(crate) fn patches(
        &self,
        windows: &Windows,
        planes: Stack<'_>,
        [rows, pixels]: [Range<usize>; 2],
        to: PanelsMut<'_>,
    ) {
        if rows.is_empty() {
            return;
        }
        let (to, first) = (to.0, planes.layer(0));
        assert!(to.dtype == self.dtype && to.width == self.panel && pixels.end <= windows.pixels());
        assert!(rows.len() <= to.shape[0] && self.padded(pixels.len()) <= to.shape[1]);
        assert!(rows.end <= planes.len().saturating_mul(windows.taps()));
        let planes = Strided { down: planes.step(), ..first.strided() };
        let patches = Patches { windows, planes, rows, pixels, to: to.raw };
        // SAFETY: the windows see only their planes, and the panels have the room.
        unsafe { (self.floats().patches)(&patches, PlaneReader::new(self, windows, first)) };
    }
}

/// Away from the padding to either side, every vector finds each row of the patches at the same
/// distance from itself.
struct Distances {
    /// Each row's number and distance. Those that lie in the image come first.
    rows: [(isize, isize); DEPTH_BLOCK],
    inside: usize,
    /// The rows of the window that lie in the image, once the rest is filled in.
    down: Option<Range<usize>>,
}

impl Distances {
    #[inline(always)]
    fn prepare(&mut self, patches: &Patches<'_>, down: &Range<usize>) {
        if self.down.as_ref() != Some(down) {
            self.fill(patches, down);
        }
    }

    fn fill(&mut self, Patches { windows, planes, rows, .. }: &Patches<'_>, down: &Range<usize>) {
        let (mut inside, mut outside) = (0, rows.len());
        for (row, (channel, tap)) in (0..).zip(windows.taps_of(rows.clone())) {
            if down.contains(&tap[0]) {
                let distance = (channel as isize * planes.down).wrapping_add(windows.distance(tap));
                (self.rows[inside], inside) = ((row, distance), inside + 1);
            } else {
                outside -= 1;
                self.rows[outside].0 = row;
            }
        }
        (self.inside, self.down) = (inside, Some(down.clone()));
    }
}

pub(super) unsafe fn patches<V: Vector>(patches: &Patches<'_>, source: PlaneReader) {
    if const { has_steps::<V>() } {
        match source.tuned_step::<V>() {
            1 => return patches_by::<V, 1>(patches, source),
            2 => return patches_by::<V, 2>(patches, source),
            _ => {}
        }
    }
    patches_by::<V, ANY_STEP>(patches, source);
}

#[inline(always)]
unsafe fn patches_by<V: Vector, const STEP: usize>(patches: &Patches<'_>, source: PlaneReader) {
    let Patches { windows, planes, ref rows, ref pixels, to } = *patches;
    let (taps, depth, image) = (windows.taps(), rows.len(), planes.start.cast_const());
    let mut table = Distances { rows: [(0, 0); DEPTH_BLOCK], inside: 0, down: None };
    let tabled = pixels.len() > V::LANES && depth <= DEPTH_BLOCK;
    V::enter(
        #[inline(always)]
        || {
            let (mut seen, mut runs) = (Pixels::default(), [TapLoad::default(); MAX_LANES]);
            let mut interior: Option<Interior> = None;
            for column in (0..pixels.len()).step_by(V::LANES) {
                let vector =
                    pixels.start + column..pixels.end.min(pixels.start + column + V::LANES);
                interior.take_if(|it| it.vectors == 0 || vector.len() < V::LANES);
                if interior.is_none() {
                    seen.place(windows, vector);
                    interior = if tabled { seen.interior(windows) } else { None };
                }
                let top = to.column::<V::Lane>(column, V::PANEL);
                let place = |row: usize| top.offset(row as isize * to.first.down);
                if let Some(Interior { first, vectors, down }) = &mut interior {
                    let (load, offset) = (Load::<V, STEP>::new(*first, source), first.offset);
                    table.prepare(patches, down);
                    let (pitch, (inside, outside)) =
                        (to.first.down, table.rows[..depth].split_at(table.inside));
                    for &(row, distance) in inside {
                        load.at(image, offset.wrapping_add(distance))
                            .store(top.offset(row * pitch));
                    }
                    for &(row, _) in outside {
                        V::zero().store(top.offset(row * pitch));
                    }
                    first.offset = offset.wrapping_add(source.step.wrapping_mul(V::LANES as isize));
                    *vectors -= 1;
                    continue;
                }
                // Rows `taps` apart differ only in their channel, so they share their runs.
                for (row, (channel, tap)) in windows.taps_of(rows.clone()).take(taps).enumerate() {
                    let count = seen.runs(windows, tap, &mut runs);
                    if count == 0 {
                        runs[0] = TapLoad::default();
                    }
                    for (index, &run) in runs[..count.max(1)].iter().enumerate() {
                        let load = Load::<V, STEP>::new(run, source);
                        let (mut row, mut offset) =
                            (row, run.offset.wrapping_add(channel as isize * planes.down));
                        while row < depth {
                            let lanes = load.at(image, offset);
                            if index == 0 { lanes } else { lanes.add(V::load(place(row))) }
                                .store(place(row));
                            (row, offset) = (row + taps, offset.wrapping_add(planes.down));
                        }
                    }
                }
            }
        },
    );
}
