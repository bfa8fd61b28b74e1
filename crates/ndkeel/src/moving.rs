//! Layouts that follow integer parameters.
//!
//! No view op or shape rule knows about parameters. To learn how a result depends on them, the rule
//! is run at their greatest values and one below, and the line through those is checked at their
//! least. The rules are piecewise linear and bend one way, so agreeing there means agreeing between.

use std::sync::Arc;

use ndkeel_core::{Layout, Result, Shape, Strides, View, ensure};

use crate::{Affine, Integer};

/// A value for every parameter.
pub(crate) type Point<'a> = &'a dyn Fn(&Integer) -> i64;

pub(crate) fn greatest(parameter: &Integer) -> i64 {
    parameter.bounds().1
}

pub(crate) fn current(parameter: &Integer) -> i64 {
    parameter.get() as i64
}

/// A layout whose offset and extents depend on parameters.
#[derive(Debug)]
pub(crate) struct Moving {
    offset: Affine,
    extents: Vec<Affine>,
    strides: Strides,
}

impl Moving {
    pub(crate) fn at(&self, point: Point<'_>) -> Result<Layout> {
        let shape: Shape = self.extents.iter().map(|extent| extent.at(point) as usize).collect();
        let offset = if shape.contains(&0) { 0 } else { self.offset.at(point) as usize };
        View::new(&shape, &self.strides, offset).map(Layout::from)
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = &Integer> {
        self.extents.iter().chain([&self.offset]).flat_map(|it| &it.terms).map(|term| &term.0)
    }

    /// Learns the layout that `rule` gives, or `None` if the parameters make no difference to it.
    pub(crate) fn of_view<'a>(
        parameters: impl Iterator<Item = &'a Integer>,
        rule: impl Fn(Point<'_>) -> Result<Layout>,
    ) -> Result<Option<Arc<Self>>> {
        let parameters = distinct(parameters);
        let moving = Self::fit(&parameters, &rule)?;
        moving.check(&parameters, &rule, |a, b| {
            a.is_empty() || a.offset() == b.offset() && a.steps().eq(b.steps())
        })?;
        Ok(moving.if_moving())
    }

    /// Learns the shape that `rule` gives. Returns the room that it can need, and its place there.
    pub(crate) fn of_result<'a>(
        parameters: impl Iterator<Item = &'a Integer>,
        rule: impl Fn(Point<'_>) -> Result<Layout>,
    ) -> Result<(Layout, Option<Arc<Self>>)> {
        let parameters = distinct(parameters);
        let mut moving = Self::fit(&parameters, &rule)?;
        moving.check(&parameters, &rule, |_, _| true)?;
        let room: Shape = moving.extents.iter().map(|extent| extent.greatest() as usize).collect();
        let room = Layout::contiguous(room)?;
        moving.strides = room.view().strides().into();
        Ok((room, moving.if_moving()))
    }

    fn if_moving(self) -> Option<Arc<Self>> {
        let moves = self.parameters().next().is_some();
        moves.then(|| Arc::new(self))
    }

    fn fit(parameters: &[&Integer], rule: &impl Fn(Point<'_>) -> Result<Layout>) -> Result<Self> {
        let numbers = |layout: &Layout| {
            let extents = layout.shape().iter().copied();
            extents.chain([layout.view().offset()]).collect::<Vec<_>>()
        };
        let top = rule(&greatest).map_err(|it| it.context("at the parameters' greatest values"))?;
        let mut lines: Vec<Affine> = numbers(&top).into_iter().map(Affine::from).collect();
        let mut strides: Strides = top.view().strides().into();
        for &parameter in parameters.iter().filter(|it| it.bounds().0 < it.bounds().1) {
            let below = rule(&|it| greatest(it) - i64::from(it.is(parameter)))?;
            ensure!(
                below.shape().len() == strides.len(),
                Unsupported,
                "a parameter changes the rank"
            );
            for ((line, high), low) in lines.iter_mut().zip(numbers(&top)).zip(numbers(&below)) {
                let slope = high as i128 - low as i128;
                line.constant -= slope * i128::from(greatest(parameter));
                line.terms.extend((slope != 0).then(|| (parameter.clone(), slope)));
            }
            // An axis shows its stride only where it has two elements.
            for (axis, stride) in strides.iter_mut().enumerate() {
                if top.shape()[axis] <= 1 && below.shape()[axis] > 1 {
                    *stride = below.view().strides()[axis];
                }
            }
        }
        Ok(Self { offset: lines.pop().unwrap_or_default(), extents: lines, strides })
    }

    /// Compares with the rule one below each parameter's greatest value, and at its least.
    fn check(
        &self,
        parameters: &[&Integer],
        rule: &impl Fn(Point<'_>) -> Result<Layout>,
        same_place: impl Fn(View<'_>, View<'_>) -> bool,
    ) -> Result<()> {
        let agrees = |point: Point<'_>| {
            let want = rule(point).map_err(|it| it.context("within the parameters' bounds"))?;
            let same =
                |got: Layout| got.shape() == want.shape() && same_place(got.view(), want.view());
            let linear = self.at(point).is_ok_and(same);
            ensure!(linear, Unsupported, "the result does not follow the parameters linearly");
            Ok(())
        };
        for parameter in parameters {
            let (min, max) = parameter.bounds();
            for value in [min, min.saturating_add(1).min(max), min.max(max - 1)] {
                agrees(&|it| if it.is(parameter) { value } else { greatest(it) })?;
            }
        }
        agrees(&|it| it.bounds().0)
    }
}

pub(crate) fn distinct<'a>(parameters: impl Iterator<Item = &'a Integer>) -> Vec<&'a Integer> {
    let mut distinct: Vec<&Integer> = Vec::new();
    for parameter in parameters {
        if !distinct.iter().any(|known| known.is(parameter)) {
            distinct.push(parameter);
        }
    }
    distinct
}
