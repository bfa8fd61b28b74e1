//! Runs a program of loops over one tile after another.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use ndkeel_core::Result;
use smallvec::SmallVec;

use super::geometry::Geometry;
use super::registers::{Ahead, BLOCK, LoopCall, Runner};
use crate::kernels::kernel::{Kernel, Needs, Parts, Phase};
use crate::loops::{LANES, Splat, splat};
use crate::memory::grid::Elements;
use crate::memory::operand::Ptr;
use crate::memory::scratch::Scratch;
use crate::memory::walk::Cut;
use crate::simd::cache;
use crate::simd::cache::LINE;
use crate::simd::copy::{Copier, Strided};

/// How the steps reach an operand. The numbers are places in scratch memory.
#[derive(Clone, Copy)]
pub(super) enum Access {
    /// In place, since each run is contiguous.
    Direct,
    /// Through a splat of its only element.
    Constant(u32),
    /// Through a splat for each run, which is one element over and over.
    Repeated(u32),
    /// Through a copy of the tile.
    Staged(Copier, u32),
    /// Through one such copy for all tiles, since it is the same row over and over.
    Pattern(Copier, u32),
}

/// An input or output.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    pub(super) start: Ptr,
    pub(super) down: isize,
    pub(super) across: isize,
    pub(super) size: isize,
    pub(super) access: Access,
}

/// Each tile is a part.
#[derive(Clone, Default)]
pub(crate) struct Tiled {
    pub(super) inputs: usize,
    pub(super) cost: f32,
    /// A number that the program reads as one of its inputs.
    held: Option<Arc<u64>>,
    scratch: usize,
    packed: bool,
    /// Whether any stream is staged.
    indirect: bool,
    pub(super) streamed: bool,
    /// What runs the steps in registers, if they allow that.
    pub(super) runner: Option<Runner>,
    width: usize,
    height: usize,
    rows: Cut,
    columns: Cut,
    outer: SmallVec<[usize; 2]>,
    /// Each stream's steps along the outer axes.
    outer_steps: SmallVec<[isize; 8]>,
    /// The inputs and then the outputs.
    streams: SmallVec<[Stream; 6]>,
    pub(super) steps: SmallVec<[LoopCall; 6]>,
}

/// The address of each value in the current run.
struct Places([MaybeUninit<*mut u8>; 256]);

/// Some rows and columns at one place along the outer axes.
struct Tile {
    outer: usize,
    row: usize,
    rows: usize,
    column: usize,
    columns: usize,
}

impl Tiled {
    pub(super) fn reset(&mut self, geometry: &Geometry) {
        (self.rows, self.columns, self.packed) = (geometry.rows, geometry.columns, geometry.packed);
        (self.height, self.width) = (geometry.down.extent, geometry.across.extent);
        (self.scratch, self.indirect) = (0, false);
        self.outer.clear();
        self.outer.extend(geometry.outer.iter().map(|span| span.extent));
        self.outer_steps.clear();
        self.streams.clear();
        self.steps.clear();
    }

    /// Points it at other operands of the same layouts: the inputs and then the outputs.
    #[inline]
    pub(super) fn move_to(&mut self, starts: &[Ptr]) {
        self.streams.iter_mut().zip(starts).for_each(|(stream, &start)| stream.start = start);
    }

    /// Keeps an element's bits at an address that lasts as long as the kernel, to be read only.
    pub(super) fn hold(&mut self, bits: u64) -> Ptr {
        self.held.take_if(|held| **held != bits.to_le());
        Ptr(Arc::as_ptr(self.held.get_or_insert_with(|| Arc::new(bits.to_le()))).cast_mut().cast())
    }

    /// Finds a place for `bytes` in scratch memory.
    pub(super) fn set_aside(&mut self, bytes: usize) -> u32 {
        let place = self.scratch;
        self.scratch += Scratch::room::<u8>(bytes);
        place as u32
    }

    pub(super) fn add_stream(&mut self, stream: Stream, outer: impl Iterator<Item = isize>) {
        self.indirect |= matches!(stream.access, Access::Staged(..));
        self.streams.push(stream);
        self.outer_steps.extend(outer);
    }

    /// Has the steps take turns to prefetch the next run. Otherwise memory would stand idle during
    /// every step that reads only tiles.
    pub(super) fn look_ahead(&mut self) {
        if self.steps.len() < 2 || self.columns.count < 2 || self.runner.is_some() {
            return;
        }
        let streams = &self.streams;
        let fresh =
            |&n: &usize| streams[..n].iter().all(|earlier| earlier.start.0 != streams[n].start.0);
        let direct = (0..if self.streamed { self.inputs } else { streams.len() })
            .filter(|&n| matches!(streams[n].access, Access::Direct))
            .filter(fresh);
        let turns = (self.steps.len() / direct.clone().count().max(1)).max(1);
        for (stream, steps) in direct.zip(self.steps.chunks_mut(turns)) {
            let run = self.columns.size * streams[stream].size as usize;
            let edge = |turn: usize| (run + (run * turn / turns).next_multiple_of(LINE)) as u16;
            for (turn, step) in steps.iter_mut().enumerate() {
                step.ahead = Ahead { stream: stream as u8, bytes: [edge(turn), edge(turn + 1)] };
            }
        }
    }

    /// Runs tiles that are no larger than the cuts.
    #[inline(always)]
    unsafe fn sweep(&self, tiles: impl Iterator<Item = Tile>, mut scratch: Scratch<'_>) {
        let scratch = scratch.take::<u8>(self.scratch).as_mut_ptr();
        let mut places = Places([MaybeUninit::uninit(); 256]);
        // SAFETY: the caller's promise, and each place was set aside with room for its value.
        unsafe {
            for step in &self.steps {
                if let Some(tile) = step.tile {
                    places.0[usize::from(step.to)].write(scratch.add(tile as usize));
                }
            }
            for (stream, place) in self.streams.iter().zip(&mut places.0) {
                if let Access::Constant(at) = stream.access {
                    *place.write(scratch.add(at as usize)).cast::<Splat>() =
                        splat(stream.start.0, stream.size as usize);
                } else if let Access::Pattern(copy, at) = stream.access {
                    let to = Strided::packed(*place.write(scratch.add(at as usize)), self.width);
                    let row = Strided { start: stream.start.0, down: 0, across: stream.across };
                    copy(&to, &row, self.rows.size, self.width);
                }
            }
            tiles.for_each(|tile| self.tile(&tile, &mut places, scratch));
        }
        if self.streamed {
            cache::fence();
        }
    }

    #[inline(always)]
    fn corner(&self, number: usize, stream: &Stream, tile: &Tile) -> Strided {
        let mut offset = tile.row as isize * stream.down + tile.column as isize * stream.across;
        if tile.outer > 0 {
            let mut outer = tile.outer;
            let steps = &self.outer_steps[number * self.outer.len()..];
            for (&extent, step) in self.outer.iter().zip(steps).rev() {
                (offset, outer) = (offset + (outer % extent) as isize * step, outer / extent);
            }
        }
        Strided {
            start: stream.start.at(offset * stream.size),
            down: stream.down,
            across: stream.across,
        }
    }

    /// Runs the steps over one run, whose places are set.
    #[inline(always)]
    unsafe fn run_steps(&self, places: &Places, len: usize) {
        let mut done = 0;
        // SAFETY: the caller's promise. Only float32 runs in registers, so the rest starts at the
        // same byte of every place that is not repeated.
        unsafe {
            if let Some(run) = self.runner.filter(|_| len >= BLOCK) {
                done = len - len % BLOCK;
                run(&self.steps, &places.0, done);
            }
            for step in self.steps.iter().take_while(|_| done < len) {
                let place = |value: u8| places.0[usize::from(value)].assume_init();
                let Ahead { stream, bytes: [start, end] } = step.ahead;
                if start < end {
                    cache::prefetch(place(stream), start.into()..end.into());
                }
                let skipped = done * size_of::<f32>();
                let input = |n: usize| {
                    place(step.from[n]).add(skipped * usize::from(step.repeated >> n & 1 == 0))
                };
                let (to, from) =
                    (place(step.to).add(skipped), [input(0).cast_const(), input(1), input(2)]);
                match step.streamed {
                    true => step.run.stream(to, from, len - done, step.repeated),
                    false => step.run.call(
                        to,
                        from,
                        if step.once { LANES } else { len - done },
                        step.repeated,
                    ),
                }
            }
        }
    }

    unsafe fn tile(&self, tile: &Tile, places: &mut Places, scratch: *mut u8) {
        let Tile { rows, columns, .. } = *tile;
        let streams = &self.streams[..];
        let (runs, len) = if self.packed { (1, rows * columns) } else { (rows, columns) };
        let indirect = || streams.iter().enumerate().take_while(|_| self.indirect);
        // SAFETY: the tile lies within every operand, and its outputs are this caller's alone.
        // Each place is set before a step uses it, and has room for a run.
        unsafe {
            for (number, stream) in indirect().take(self.inputs) {
                if let Access::Staged(copy, at) = stream.access {
                    let to = Strided::packed(scratch.add(at as usize), columns);
                    copy(&to, &self.corner(number, stream, tile), rows, columns);
                }
            }
            for run in 0..runs {
                let row = Tile { row: tile.row + run, ..*tile };
                for (number, (stream, place)) in streams.iter().zip(&mut places.0).enumerate() {
                    let size = stream.size as usize;
                    place.write(match stream.access {
                        Access::Constant(_) | Access::Pattern(..) => continue,
                        Access::Direct => self.corner(number, stream, &row).start,
                        Access::Repeated(at) => {
                            let place = scratch.add(at as usize);
                            *place.cast() = splat(self.corner(number, stream, &row).start, size);
                            place
                        }
                        Access::Staged(_, at) => scratch.add(at as usize + run * columns * size),
                    });
                }
                self.run_steps(places, len);
            }
            for (number, stream) in indirect().skip(self.inputs) {
                if let Access::Staged(copy, at) = stream.access {
                    let from = Strided::packed(scratch.add(at as usize), columns);
                    copy(&self.corner(number, stream, tile), &from, rows, columns);
                }
            }
        }
    }
}

impl Kernel for Tiled {
    fn needs(&self) -> Needs {
        Needs { scratch: self.scratch, ..Needs::default() }
    }

    fn phase(&self, _: usize) -> Phase {
        let parts = self.outer.iter().product::<usize>() * self.rows.count * self.columns.count;
        Phase { parts, cost: self.cost }
    }

    fn run(&self, _: usize, parts: Parts<'_>, scratch: Scratch<'_>) -> Result<()> {
        let tiles = parts.range().map(|part| {
            let (band, column, columns) = self.columns.locate(part);
            let (outer, row, rows) = self.rows.locate(band);
            Tile { outer, row, rows, column, columns }
        });
        // SAFETY: the blocks are borrowed, and these tiles are the parts' alone.
        unsafe { self.sweep(tiles, scratch) };
        Ok(())
    }
}

/// An elementwise job that another kernel applies, in place, to pieces of its own output.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue {
    kernel: Ptr<Tiled>,
    scratch: usize,
}

impl Epilogue {
    pub(super) fn new(kernel: &mut Tiled) -> Self {
        Self { scratch: kernel.scratch, kernel: Ptr(kernel) }
    }

    /// The scratch memory that [`apply`](Self::apply) needs.
    pub(crate) fn scratch_bytes(&self) -> usize {
        self.scratch
    }

    /// Runs the job for some elements of the output, which have been written.
    pub(crate) fn apply(&self, own: Elements<'_>, scratch: Scratch<'_>) {
        // SAFETY: the program lowers a job again whenever it lowers that job's epilogue again.
        let kernel = unsafe { &*self.kernel.0 };
        let (mut runs, mut elements) = (own.runs(), 0..0);
        let tiles = std::iter::from_fn(|| {
            if elements.is_empty() {
                elements = runs.next().filter(|run| !run.is_empty())?;
            }
            let (line, column) = (elements.start / kernel.width, elements.start % kernel.width);
            let (outer, row) = (line / kernel.height, line % kernel.height);
            let columns = elements.len().min(kernel.columns.size).min(kernel.width - column);
            let whole_rows = if columns == kernel.width { elements.len() / columns } else { 1 };
            let rows = whole_rows.min(kernel.rows.size).min(kernel.height - row);
            elements.start += rows * columns;
            Some(Tile { outer, row, rows, column, columns })
        });
        // SAFETY: only a running kernel has elements, and they are its caller's alone.
        unsafe { kernel.sweep(tiles, scratch) };
    }
}
