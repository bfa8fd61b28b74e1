//! A surface to and from the words that another language can pack. Loading trusts nothing.

use ndkeel_core::{MAX_RANK, Result, ensure, error};
use ndkeel_memory::{Block, Context};
use ndkeel_ops::Op;

use crate::packed::{ARRAY_HEADER, JOB_HEADER, Packed, PackedJob, RANK, sections};
use crate::{Array, Job, Surface};

const MAGIC: i64 = i64::from_le_bytes(*b"ndkeelSF");
const VERSION: i64 = 1;

impl Surface {
    /// The surface as words: a header and then each job. They refer to [`blocks`](Self::blocks).
    pub fn to_words(&self) -> Vec<i64> {
        let mut words = vec![MAGIC, VERSION, self.len() as i64];
        (0..self.len()).for_each(|n| words.extend_from_slice(self.packed(n).words()));
        words
    }

    /// Checks and loads words that refer to `blocks` by position. An error names the job and the
    /// argument.
    pub fn from_words(context: &Context, words: &[i64], blocks: &[Block]) -> Result<Self> {
        let &[MAGIC, version, jobs, ref rest @ ..] = words else {
            return Err(error!(Format, "the words do not start with a surface's header"));
        };
        ensure!(version == VERSION, Format, "the surface has version {version}, not {VERSION}");
        ensure!(jobs >= 0, Format, "the surface claims {jobs} jobs");
        let (mut surface, mut rest, mut arrays) = (Self::new(context), rest, Vec::new());
        for n in 0..jobs {
            let len = load_job(&mut surface, rest, blocks, &mut arrays);
            rest = &rest[len.map_err(|error| error.context(format_args!("job {n}")))?..];
        }
        ensure!(rest.is_empty(), Format, "{} words follow the last job", rest.len());
        Ok(surface)
    }
}

/// Appends the job at the start of `words`, and gives its length.
fn load_job<'a>(
    surface: &mut Surface,
    words: &'a [i64],
    blocks: &'a [Block],
    arrays: &mut Vec<Array<'a>>,
) -> Result<usize> {
    let header = words.split_at_checked(JOB_HEADER);
    let (header, mut rest) = header.ok_or_else(|| error!(Format, "the words end in its header"))?;
    let op = Op::from_code(header[0] as u64);
    let op = op.ok_or_else(|| error!(Format, "no op has the code {:#x}", header[0]))?;
    ensure!(header.iter().all(|&count| count >= 0), Format, "{op}: a count is negative");
    arrays.clear();
    for (role, count) in [("output", header[1]), ("input", header[2])] {
        for n in 0..count {
            let array = load_array(&mut rest, blocks);
            arrays.push(array.map_err(|error| error.context(format_args!("{op}: {role} {n}")))?);
        }
    }
    let args = sections(header, rest).map_err(|error| error.context(op))?;
    let (outputs, inputs) = arrays.split_at(header[1] as usize);
    surface.push(&Job::new(op, outputs, inputs, args)?)?;
    Ok(PackedJob(words).words().len())
}

fn load_array<'a>(words: &mut &'a [i64], blocks: &'a [Block]) -> Result<Array<'a>> {
    let cut_short = || error!(Format, "the words end inside it");
    let rank = *words.get(RANK).ok_or_else(cut_short)?;
    ensure!(rank as usize <= MAX_RANK, Shape, "the rank is {rank}, and the limit {MAX_RANK}");
    Packed(words.split_off(..ARRAY_HEADER + 2 * rank as usize).ok_or_else(cut_short)?).check(blocks)
}
