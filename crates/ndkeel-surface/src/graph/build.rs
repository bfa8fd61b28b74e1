//! Adding values and nodes to a graph. Whatever is added has passed its op's shape rule.

use std::sync::Arc;

use ndkeel_core::{DType, Dim, Dims, Layout, Result, Scalar, SharedLayout, ensure, error};
use ndkeel_memory::Block;
use ndkeel_ops::{Action, Args, Family, Op, Resolved, Type};
use smallvec::SmallVec;

use super::{Buffer, Graph, Node, Typed, Value};
use crate::{Array, Call, Job};

/// A result's memory is bounded by this many of the latest guards.
const RECENT_GUARDS: usize = 32;

impl Graph {
    /// The value that lies in `block` by `layout`. A launch sees what the block holds then.
    #[inline]
    pub fn input(&mut self, block: &Block, dtype: DType, layout: &SharedLayout) -> Result<Value> {
        let Some(&buffer) = self.by_block.get(&block.id()) else {
            self.context.ensure_same(block.context())?;
            fits(block, dtype, layout)?;
            return Ok(self.add_buffer(block.clone(), dtype, layout.clone(), false));
        };
        let first = self.buffers[buffer as usize].first;
        let Typed { layout: fixed, free, .. } = self.typed(first);
        let known = free.as_ref().map_or(Arc::as_ptr(fixed).addr(), |it| Arc::as_ptr(it).addr());
        if (known, self.dtype(first)) == (address(layout), dtype) {
            return Ok(first);
        }
        match self.views.get(&(buffer, address(layout), dtype)) {
            Some(&value) => Ok(value),
            None => {
                fits(block, dtype, layout).map(|()| self.add_view(buffer, dtype, layout.clone()))
            }
        }
    }

    /// A 0-d value that holds `dim` at each launch.
    pub fn number(&mut self, dim: &Dim, dtype: DType) -> Result<Value> {
        if let Some(&value) = self.numbers.get(&(dim.clone(), dtype)) {
            return Ok(value);
        }
        ensure!(!dim.is_too_large(), Argument, "the extent is too large");
        let (least, most) = dim.bounds();
        Scalar::from(least)
            .to_bits_checked(dtype)
            .and(Scalar::from(most).to_bits_checked(dtype))?;
        let block = self.context.block_from_bytes(&[0; 8][..dtype.size()])?;
        let value = self.add_buffer(block, dtype, Layout::contiguous([])?.into(), false);
        self.numbers.insert((dim.clone(), dtype), value);
        self.point = None;
        Ok(value)
    }

    /// Appends a node that defines a new value: a view, or the result of any op that updates none
    /// of its inputs. Inputs and arguments come in the order of the op's [parameters](Op::params).
    pub fn apply(&mut self, op: Op, inputs: &[Value], args: Args<'_>) -> Result<Value> {
        let free = self.admit(inputs, args).map_err(|error| error.context(op))?;
        if op.family() == Family::View {
            return self.view(op, inputs, args);
        }
        ensure!(op.updates() == 0, Argument, "{op}: it updates its inputs, so it must write them");
        let (dtype, action, layout, len) = if free {
            let result = self.resolve_free(op, inputs, args)?;
            let layout = Layout::row_major(result.shape().clone()).map_err(|it| it.context(op))?;
            let guards = || self.guards.iter().rev().take(RECENT_GUARDS);
            let most = |dim: &Dim| guards().map(|it| it.limit(dim)).fold(dim.bounds().1, i64::min);
            let len = layout.shape().iter().map(|dim| most(dim).max(0) as usize).product();
            (result.dtype(), result.action(), layout.into(), len)
        } else {
            let mut arrays = SmallVec::<[_; 4]>::new();
            inputs.iter().for_each(|&input| arrays.push(self.array(input)));
            let call = Call::new(op, &arrays, args, self.rules.as_deref())?;
            let layout = call.layout(inputs.first().map(|&it| &self.typed(it).layout))?;
            let len: usize = layout.view().len();
            (call.result().dtype(), call.result().action(), SharedLayout::Fixed(layout), len)
        };
        let block = self.context.block(len * dtype.size());
        let block =
            block.map_err(|it| op.blame(it, &[Type::new(dtype, layout.symbolic().shape())]))?;
        let output = self.add_buffer(block, dtype, layout, true);
        self.add_node(op, action, &[output], inputs, args, free);
        Ok(output)
    }

    /// Appends a node that writes values which exist. They must be what a [`Job`] takes.
    pub fn write(
        &mut self,
        op: Op,
        outputs: &[Value],
        inputs: &[Value],
        args: Args<'_>,
    ) -> Result<()> {
        let free = self.admit(inputs, args).and_then(|free| Ok(self.admit(outputs, args)? | free));
        let free = free.map_err(|error| error.context(op))?;
        let action = if free {
            let result = self.resolve_free(op, inputs, args)?;
            let needed = op.updates().max(1);
            ensure!(outputs.len() == needed, Argument, "{op}: it needs {needed} outputs");
            let (dtype, layout) = (self.dtype(outputs[0]), self.layout(outputs[0]));
            result
                .ensure_fits(Type::new(dtype, layout.symbolic().shape()))
                .map_err(|it| it.context(op))?;
            result.action()
        } else {
            let arrays: SmallVec<[_; 4]> =
                outputs.iter().chain(inputs).map(|&it| self.array(it)).collect();
            let (outputs, inputs) = arrays.split_at(outputs.len());
            Call::new(op, inputs, args, self.rules.as_deref())?.job(outputs)?.action
        };
        self.add_node(op, action, outputs, inputs, args, free);
        Ok(())
    }

    /// Appends a job, whose arguments keep their present values.
    pub fn push(&mut self, job: &Job<'_>) -> Result<()> {
        let value = |it: Array<'_>| {
            self.input(it.block, it.dtype, &SharedLayout::Fixed(Layout::interned(it.view)))
        };
        let operands = job.arrays().map(value).collect::<Result<SmallVec<[_; 4]>>>()?;
        let (args, (outputs, inputs)) = (job.args, operands.split_at(job.outputs().len()));
        let args = Args::new(args.shapes(), args.indices(), args.reals(), args.int_arrays());
        self.add_node(job.op, job.action, outputs, inputs, args, false);
        Ok(())
    }

    /// The value itself if its elements lie one after another in row-major order, else a copy.
    ///
    /// Parameters may decide which it would be. It is then a copy, and the two are *twins*: once
    /// either is written, any use of the other is refused.
    pub fn contiguous(&mut self, value: Value) -> Result<Value> {
        let layout = self.layout(value);
        if layout.symbolic().is_row_major() { Ok(value) } else { self.twin(value) }
    }

    fn twin(&mut self, value: Value) -> Result<Value> {
        let copy = self.apply(Op::COPY, &[value], Args::NONE)?;
        if self.typed(value).free.is_some() {
            let [a, b] = [value, copy].map(|it| self.typed(it).buffer);
            self.twins.entry(a).or_default().push(b);
            self.twins.entry(b).or_default().push(a);
        }
        Ok(copy)
    }

    fn view(&mut self, op: Op, inputs: &[Value], args: Args<'_>) -> Result<Value> {
        let &[input] = inputs else { return Err(error!(Argument, "{op}: it takes one input")) };
        let (dtype, before) = (self.dtype(input), self.layout(input));
        let layout = match &before {
            SharedLayout::Fixed(it) if args.dims().len() == 0 => {
                op.view(&**it, args).map(|it| it.map(Into::into))
            }
            _ => op.view(&*before.symbolic(), args).map(|it| it.map(SharedLayout::from)),
        };
        let blame = |error| op.blame(error, &[Type::new(dtype, before.symbolic().shape())]);
        let Some(layout) = layout.map_err(blame)? else {
            let dense = before.symbolic().is_row_major();
            ensure!(!dense, Unsupported, "{op}: strides cannot follow the parameters here");
            return self.twin(input).and_then(|copy| self.view(op, &[copy], args));
        };
        fits(self.block(input), dtype, &layout)?;
        let output = self.add_view(self.typed(input).buffer, dtype, layout);
        self.nodes.push(Node::new(op, Action::Custom, &[output], inputs, args));
        Ok(output)
    }

    fn resolve_free(&self, op: Op, inputs: &[Value], args: Args<'_>) -> Result<Resolved<Dim>> {
        let shapes: Vec<Dims> =
            inputs.iter().map(|&it| self.layout(it).symbolic().shape().clone()).collect();
        let types: Vec<_> = inputs
            .iter()
            .zip(&shapes)
            .map(|(&it, shape)| Type::new(self.dtype(it), shape))
            .collect();
        match self.rules.as_ref().filter(|_| op.family() == Family::Custom) {
            Some(rules) => {
                rules.resolve_free(op, &types, args).map(|it| Resolved::custom(it.0, it.1))
            }
            None => op.resolve_free(&types, args),
        }
    }

    /// Checks that a node may use these, and says whether any follows parameters.
    #[inline]
    fn admit(&self, values: &[Value], args: Args<'_>) -> Result<bool> {
        values.iter().try_fold(args.dims().len() > 0, |free, value| {
            let typed = self.values.get(value.0 as usize);
            let typed = typed.ok_or_else(|| error!(NotFound, "{value:?} is of another graph"))?;
            self.buffers[typed.buffer as usize].ensure_usable()?;
            Ok(free | typed.free.is_some())
        })
    }

    #[inline]
    fn add_node(
        &mut self,
        op: Op,
        action: Action,
        outputs: &[Value],
        inputs: &[Value],
        args: Args<'_>,
        free: bool,
    ) {
        let written = self.typed(outputs[0]).buffer;
        let effect = !std::mem::take(&mut self.buffers[written as usize].blank);
        if effect && !self.twins.is_empty() {
            outputs.iter().for_each(|&it| self.forfeit_twins(self.typed(it).buffer));
        }
        if free {
            self.point = None;
        }
        self.nodes.push(Node { effect, free, ..Node::new(op, action, outputs, inputs, args) });
    }

    fn forfeit_twins(&mut self, written: u32) {
        let mut twins = self.twins.remove(&written).unwrap_or_default();
        while let Some(twin) = twins.pop() {
            self.buffers[twin as usize].forfeit |= twin != written;
            twins.extend(self.twins.remove(&twin).unwrap_or_default());
        }
    }

    #[inline]
    fn add_buffer(
        &mut self,
        block: Block,
        dtype: DType,
        layout: SharedLayout,
        blank: bool,
    ) -> Value {
        let buffer = self.blocks.len() as u32;
        let first = self.add_value(buffer, dtype, layout);
        self.by_block.insert(block.id(), buffer);
        self.blocks.push(block);
        self.buffers.push(Buffer { first, blank, forfeit: false, shift: 0 });
        first
    }

    fn add_view(&mut self, buffer: u32, dtype: DType, layout: SharedLayout) -> Value {
        let (key, value) =
            ((buffer, address(&layout), dtype), self.add_value(buffer, dtype, layout));
        self.views.insert(key, value);
        value
    }

    #[inline]
    fn add_value(&mut self, buffer: u32, dtype: DType, layout: SharedLayout) -> Value {
        let (layout, free) = match layout {
            SharedLayout::Fixed(layout) => (layout, None),
            SharedLayout::Free(free) => {
                let new = free.guards().iter().filter(|&guard| self.guarded.insert(guard.clone()));
                self.guards.extend(new.cloned());
                self.point = None;
                // Its own copy, which each evaluation overwrites.
                (Arc::new(Layout::contiguous([0]).expect("it is empty")), Some(free))
            }
        };
        self.values.push(Typed { buffer, dtype, layout, moved: false, free });
        Value(self.values.len() as u32 - 1)
    }
}

impl Node {
    #[inline]
    pub(crate) fn new(
        op: Op,
        action: Action,
        outputs: &[Value],
        inputs: &[Value],
        args: Args<'_>,
    ) -> Self {
        let mut operands = SmallVec::new();
        outputs.iter().chain(inputs).for_each(|&value| operands.push(value));
        let args = (!args.is_empty()).then(|| Box::new(args.into()));
        let (effect, free, checked, apart, origins, draw) = Default::default();
        Self {
            op,
            action,
            operands,
            outputs: outputs.len() as u8,
            args,
            effect,
            free,
            checked,
            apart,
            origins,
            draw,
        }
    }
}

impl Buffer {
    #[inline]
    pub(crate) fn ensure_usable(self) -> Result<()> {
        ensure!(
            !self.forfeit,
            Unsupported,
            "a reshape is a view for some values of the parameters and a copy for others, so a write \
             to one side cannot be followed by a use of the other; call `copy` before it"
        );
        Ok(())
    }
}

/// Layouts are interned, so that an address stands for one.
#[inline]
fn address(layout: &SharedLayout) -> usize {
    match layout {
        SharedLayout::Fixed(layout) => Arc::as_ptr(layout).addr(),
        SharedLayout::Free(layout) => Arc::as_ptr(layout).addr(),
    }
}

/// A free layout is checked each time that it is evaluated.
#[inline]
fn fits(block: &Block, dtype: DType, layout: &SharedLayout) -> Result<()> {
    let SharedLayout::Fixed(layout) = layout else { return Ok(()) };
    Array::new(block, dtype, layout.view()).map(drop)
}
