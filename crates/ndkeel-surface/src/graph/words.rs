//! A graph to and from the words that another language can pack. `docs/c-interface.md` specifies them.
//! Loading trusts nothing.

use bytemuck::cast_slice;
use ndkeel_core::{DType, MAX_RANK, Result, View, ensure, error};
use ndkeel_memory::{Block, Context};
use ndkeel_ops::{Args, Lists, Op};

use super::Graph;
use crate::{Array, Job};

const MAGIC: i64 = i64::from_le_bytes(*b"ndkeelSF");
const VERSION: i64 = 1;

impl Graph {
    /// The graph as words, which refer to its [`blocks`](Self::blocks). A view becomes the strides
    /// of the operands that use it. Words have fixed extents, so parameters are refused.
    pub fn to_words(&self) -> Result<Vec<i64>> {
        let fixed = self.numbers.is_empty() && !self.nodes.iter().any(|node| node.free);
        ensure!(fixed, Unsupported, "words cannot hold a graph that follows parameters");
        let nodes = self.nodes.iter().filter(|node| !node.is_view());
        let mut words = vec![MAGIC, VERSION, nodes.clone().count() as i64];
        for node in nodes {
            let args = node.args();
            let (shapes, lists) = (args.shapes().words(), args.int_arrays().words());
            let sections = [shapes, args.indices(), cast_slice(args.reals()), lists];
            words.extend([node.op.code().into(), node.outputs.into(), node.inputs().len() as i64]);
            words.extend(sections.map(|section| section.len() as i64));
            for &value in &node.operands {
                let Array { dtype, view, .. } = self.array(value);
                let header = [self.buffer(value), dtype.code().into(), view.offset(), view.rank()];
                words.extend(
                    [
                        cast_slice(&header),
                        cast_slice(view.shape()),
                        cast_slice::<_, i64>(view.strides()),
                    ]
                    .concat(),
                );
            }
            words.extend(sections.concat());
        }
        Ok(words)
    }

    /// Checks and loads words that refer to `blocks` by position. An error names the job and the
    /// argument.
    pub fn from_words(context: &Context, words: &[i64], blocks: &[Block]) -> Result<Self> {
        let &[MAGIC, version, jobs, ref rest @ ..] = words else {
            return Err(error!(Format, "the words do not start with a surface's header"));
        };
        ensure!(version == VERSION, Format, "the surface has version {version}, not {VERSION}");
        ensure!(jobs >= 0, Format, "the surface claims {jobs} jobs");
        let (mut graph, mut rest) = (Self::new(context), rest);
        for n in 0..jobs {
            graph
                .load(&mut rest, blocks)
                .map_err(|error| error.context(format_args!("job {n}")))?;
        }
        ensure!(rest.is_empty(), Format, "{} words follow the last job", rest.len());
        Ok(graph)
    }

    /// Appends the job at the start of `words`, and moves past it.
    fn load<'a>(&mut self, words: &mut &'a [i64], blocks: &'a [Block]) -> Result<()> {
        let header =
            words.split_off(..7).ok_or_else(|| error!(Format, "the words end in its header"))?;
        let op = Op::from_code(header[0] as u64);
        let op = op.ok_or_else(|| error!(Format, "no op has the code {:#x}", header[0]))?;
        ensure!(header.iter().all(|&count| count >= 0), Format, "{op}: a count is negative");
        let mut arrays = smallvec::SmallVec::<[_; 4]>::new();
        for (role, count) in [("output", header[1]), ("input", header[2])] {
            for n in 0..count {
                let array = load_array(words, blocks);
                arrays
                    .push(array.map_err(|error| error.context(format_args!("{op}: {role} {n}")))?);
            }
        }
        let args = load_args(words, &header[3..]).map_err(|error| error.context(op))?;
        let (outputs, inputs) = arrays.split_at(header[1] as usize);
        self.push(&Job::new(op, outputs, inputs, args)?)
    }
}

fn load_array<'a>(words: &mut &'a [i64], blocks: &'a [Block]) -> Result<Array<'a>> {
    let cut_short = || error!(Format, "the words end inside it");
    let Some(&[slot, code, offset, rank]) = words.split_off(..4) else { return Err(cut_short()) };
    ensure!(rank as usize <= MAX_RANK, Shape, "the rank is {rank}, and the limit {MAX_RANK}");
    let (shape, strides) =
        words.split_off(..2 * rank as usize).ok_or_else(cut_short)?.split_at(rank as usize);
    let (block, count) = (blocks.get(slot as usize), blocks.len());
    let block = block.ok_or_else(|| error!(Format, "block {slot} is not among the {count}"))?;
    let dtype = DType::from_code(code as u64);
    let dtype = dtype.ok_or_else(|| error!(DType, "no dtype has the code {code}"))?;
    Array::new(block, dtype, View::new(cast_slice(shape), cast_slice(strides), offset as usize)?)
}

fn load_args<'a>(words: &mut &'a [i64], lengths: &[i64]) -> Result<Args<'a>> {
    let mut next = |n: usize, name: &str| {
        let section = words.split_off(..lengths[n] as usize);
        section.ok_or_else(|| error!(Format, "the {name} run past the end of the words"))
    };
    let shapes = Lists::new(next(0, "shapes")?).map_err(|error| error.context("shapes"))?;
    let (indices, reals) = (next(1, "index arguments")?, cast_slice(next(2, "reals")?));
    let lists = Lists::new(next(3, "integer arrays")?);
    Ok(Args::new(shapes, indices, reals, lists.map_err(|error| error.context("integer arrays"))?))
}
