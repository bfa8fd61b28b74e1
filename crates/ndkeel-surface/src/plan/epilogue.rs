//! Lets an elementwise job become the last step of the product before it.
//!
//! The product writes straight to the elementwise job's output, and that job then works in place.
//! This spares an intermediate on any backend. One that wants to can go further, and apply the job
//! to each tile of the product while it is in cache.

use ndkeel_ops::Action;

use super::Program;
use crate::job::is_elementwise;
use crate::packed::{JOB_HEADER, Packed};

pub(super) fn redirect(program: &mut Program) {
    let mut uses = vec![0u32; program.slots.len()];
    let mut producers = vec![None; program.slots.len()];
    let plain =
        |program: &Program, n: usize| !program.notes[n].apart && !program.notes[n].resizable;
    let mut candidates = false;
    for &n in &program.order {
        let (job, action) = (program.surface.packed(n), program.surface.entries[n].action);
        job.uses().for_each(|(array, _)| uses[array.slot()] += 1);
        let product = matches!(action, Action::Matmul | Action::Linear | Action::Conv2d { .. });
        if product && plain(program, n) && program.slot(job.output()).intermediate {
            (producers[job.output().slot()], candidates) = (Some(n), true);
        }
    }
    if !candidates {
        return;
    }

    let mut touched = vec![false; program.slots.len()];
    for index in 0..program.order.len() {
        let (n, surface) = (program.order[index], &program.surface);
        let (job, output) = (surface.packed(n), surface.packed(n).output());
        job.inputs().for_each(|input| touched[program.slot(input).root] = true);
        // Nothing before this job knows of the output's memory, so it can be written earlier.
        let fresh = !touched[program.slot(output).root] && job.outputs() == 1;
        job.uses().for_each(|(array, _)| touched[program.slot(array).root] = true);
        if !(fresh && plain(program, n) && is_elementwise(surface.entries[n].action)) {
            continue;
        }
        let product = job.positions().skip(1).find_map(|(at, input)| {
            let head = producers[input.slot()].filter(|_| uses[input.slot()] == 2)?;
            let fits = surface.packed(head).output() == input && same_layout(input, output);
            fits.then_some((head, at))
        });
        if let Some((head, at)) = product {
            let (from, len) = (surface.entries[n].start + JOB_HEADER, output.0.len());
            for to in [surface.entries[head].start + JOB_HEADER, surface.entries[n].start + at] {
                program.surface.words.copy_within(from..from + len, to);
            }
            program.notes[n].head = Some(head);
        }
    }
}

fn same_layout(a: Packed<'_>, b: Packed<'_>) -> bool {
    a.dtype() == b.dtype() && a.0[crate::packed::RANK..] == b.0[crate::packed::RANK..]
}
