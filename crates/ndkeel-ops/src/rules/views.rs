//! The view ops, which give a layout and no job.

use ndkeel_core::{Extent, Layout, Result, ensure, error};

use super::row::*;
use super::{Resolved, Type};
use crate::{Args, Op};

rows! {
    /// Another shape, in which −1 is the rest. It copies only where strides cannot express it.
    View 0 RESHAPE "reshape": ANY, no_job, [X, param("shape", Ints)];
    /// The axes in another order.
    View 1 PERMUTE_DIMS "permute_dims": ANY, no_job, [X, param("axes", Ints)];
    /// Swaps the last two axes.
    View 2 MATRIX_TRANSPOSE "matrix_transpose": ANY, no_job, [X];
    /// Reverses axes.
    View 3 FLIP "flip": ANY, no_job, [X, AXES];
    /// Repeats along new leading axes, and along axes of extent one.
    View 4 BROADCAST_TO "broadcast_to": ANY, no_job, [X, SHAPE];
    /// Inserts an axis of extent one.
    View 5 EXPAND_DIMS "expand_dims": ANY, no_job, [X, param("axis", Int)];
    /// Removes axes of extent one.
    View 6 SQUEEZE "squeeze": ANY, no_job, [X, param("axis", Ints).or(L::None)];
    /// Python's `start:stop:step` along one axis.
    View 7 SLICE "slice": ANY, no_job,
        [X, param("axis", Int), param("start", Bound).or(L::None),
         param("stop", Bound).or(L::None), param("step", Int).or(L::Int(1))];
    /// `length` elements from `start` along one axis. They must fit.
    View 8 NARROW "narrow": ANY, no_job,
        [X, param("axis", Int), param("start", Int), param("length", Int)];
}

fn no_job<E: Extent>(_: Op, _: &[Type<'_, E>], _: Args<'_>) -> Result<Resolved<E>> {
    Err(error!(Argument, "a view is a layout of an operand, not a job"))
}

impl Op {
    /// The layout that this view op makes of `layout`, or `None` for a reshape that needs a copy.
    #[inline]
    pub fn view<E: Extent>(self, layout: &Layout<E>, args: Args<'_>) -> Result<Option<Layout<E>>> {
        // No later check would notice that any other argument had changed.
        let follows = matches!(self, Self::RESHAPE | Self::BROADCAST_TO | Self::NARROW);
        let plain = args.dims().len() == 0 || follows && !args.is_free_index(0);
        ensure!(plain, Unsupported, "only a size or narrow's start can follow a parameter");
        let axes = args.int_arrays().iter().next();
        let bound = |n| args.int_array(n).map(|bound| bound.first().copied());
        let view = match self {
            Self::RESHAPE => return layout.reshape_to(&args.sizes()?),
            Self::PERMUTE_DIMS => layout.permute(args.int_array(0)?),
            Self::MATRIX_TRANSPOSE => {
                let rank = layout.shape().len() as i64;
                ensure!(rank >= 2, Shape, "needs two axes or more");
                layout.permute(&(0..rank - 2).chain([-1, -2]).collect::<Vec<_>>())
            }
            Self::FLIP => layout.flip(axes),
            Self::BROADCAST_TO => layout.broadcast_to(&args.extents()?),
            Self::EXPAND_DIMS => layout.expand_dims(args.index(0)?),
            Self::SQUEEZE => layout.squeeze(axes),
            Self::SLICE => layout.slice(args.index(0)?, bound(0)?, bound(1)?, args.index(1)?),
            Self::NARROW => layout.narrow_to(args.index(0)?, args.size(1)?, args.size(2)?),
            _ => Err(error!(Argument, "the op is not a view")),
        };
        view.map(Some)
    }
}
