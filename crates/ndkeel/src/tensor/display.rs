//! Printing a tensor as NumPy does.

use std::fmt;

use ndkeel_core::{DType, Layout, Result, Scalar};

use super::Tensor;

/// A tensor with more elements shows only the ends of its long axes.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
/// Where many axes would still show more, the outer ones show fewer entries, down to their first.
const MOST_CELLS: usize = 6usize.pow(5);
const LINE_WIDTH: usize = 75;
const DIGITS: usize = 8;

/// The values, abridged when there are many. The precision, as in `{:.3}`, caps the digits after
/// the point. If the tensor cannot be read, the reason is printed instead.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Shown::of(self, f.precision().unwrap_or(DIGITS)) {
            Ok(shown) => shown.fmt(f),
            Err(error) => write!(f, "<{error}>"),
        }
    }
}

impl Tensor {
    /// What `Display` prints, or the error if the tensor cannot be read.
    pub fn to_text(&self) -> Result<String> {
        Ok(Shown::of(self, DIGITS)?.to_string())
    }

    /// The same with commas, as NumPy's `repr` has it between `array(` and `)`.
    #[doc(hidden)]
    pub fn to_repr(&self) -> Result<String> {
        Ok(Shown { is_repr: true, ..Shown::of(self, DIGITS)? }.to_string())
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.cells.is_empty() { f.write_str("[]") } else { self.write(f, 0, &self.cells) }
    }
}

struct Shown {
    /// Each axis's extent as shown, and where entries are left out.
    axes: Vec<(usize, Option<usize>)>,
    cells: Vec<String>,
    is_repr: bool,
}

impl Shown {
    fn of(tensor: &Tensor, digits: usize) -> Result<Self> {
        crate::recording::forbid("reading a tensor")?;
        if tensor.format.is_some() {
            return Self::of(&tensor.astype(tensor.dtype)?, digits);
        }
        let tensor = tensor.settled()?;
        let (view, axes) = (tensor.array()?.view(), shown(&tensor.shape()));
        // The ends are gathered by position, so nothing else of a large tensor is copied.
        let mut positions = vec![(view.offset() - view.span().start) as i64];
        for ((&[head, tail], &extent), &stride) in axes.iter().zip(view.shape()).zip(view.strides())
        {
            let steps = (0..head).chain(extent - tail..extent).map(|n| n as i64 * stride as i64);
            positions =
                positions.iter().flat_map(|at| steps.clone().map(move |step| at + step)).collect();
        }
        let bytes = if positions.len() == view.len() {
            tensor.to_bytes()?
        } else {
            let span =
                Layout::contiguous([view.span().len()])?.shifted(view.span().start as isize)?;
            let positions = tensor.runtime.tensor(&positions, [positions.len()])?;
            tensor.with_layout(span.into()).take(&positions, 0)?.to_bytes()?
        };
        let axes = axes
            .iter()
            .zip(view.shape())
            .map(|(&[head, tail], &extent)| (head + tail, (head + tail < extent).then_some(head)));
        let (axes, values) =
            (axes.collect(), Scalar::decode(tensor.dtype, &bytes).collect::<Vec<_>>());
        let mut cells = match tensor.dtype {
            DType::Bool => {
                let words = ["False", if tensor.rank() == 0 { "True" } else { " True" }];
                values.iter().map(|it| words[usize::from(it.to_f64() != 0.0)].into()).collect()
            }
            dtype if dtype.is_float() => floats(&values, dtype, digits, tensor.rank() == 0),
            _ => values.iter().map(Scalar::to_string).collect(),
        };
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        cells.iter_mut().for_each(|cell| *cell = format!("{cell:>width$}"));
        Ok(Self { axes, cells, is_repr: false })
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, axis: usize, cells: &[String]) -> fmt::Result {
        let Some(&(extent, gap)) = self.axes.get(axis) else { return f.write_str(&cells[0]) };
        let (comma, margin) = if self.is_repr { (",", "array(".len()) } else { ("", 0) };
        let (below, indent) = (self.axes.len() - axis - 1, " ".repeat(margin + axis + 1));
        let room = LINE_WIDTH - (axis + 1) - usize::from(self.is_repr);
        let mut parts: Vec<_> = cells.chunks(cells.len() / extent).map(Some).collect();
        gap.into_iter().for_each(|at| parts.insert(at, None));
        f.write_str("[")?;
        let mut column = indent.len();
        for (n, part) in parts.into_iter().enumerate() {
            let width = part.map_or(3, |cells| cells[0].len());
            if n > 0 && (below > 0 || column + comma.len() + 1 + width > room) {
                write!(f, "{comma}{}{indent}", "\n".repeat(below.max(1)))?;
                column = indent.len();
            } else if n > 0 {
                write!(f, "{comma} ")?;
                column += comma.len() + 1;
            }
            match part {
                Some(cells) => self.write(f, axis + 1, cells)?,
                None => f.write_str("...")?,
            }
            column += width;
        }
        f.write_str("]")
    }
}

/// How many entries of each axis are shown, from its start and from its end.
fn shown(shape: &[usize]) -> Vec<[usize; 2]> {
    if shape.contains(&0) {
        return vec![[0, 0]; shape.len()];
    }
    let abridged = shape.iter().product::<usize>() > THRESHOLD;
    let mut room = MOST_CELLS;
    let axes = shape.iter().rev().map(|&extent| {
        let count = if abridged { extent.min(2 * EDGE).min(room) } else { extent };
        room /= count;
        [count.div_ceil(2), count / 2]
    });
    axes.collect::<Vec<_>>().into_iter().rev().collect()
}

/// Each float with the fewest digits that tell it from its neighbours, aligned at the point.
fn floats(values: &[Scalar], dtype: DType, digits: usize, alone: bool) -> Vec<String> {
    let sizes =
        || values.iter().map(|it| it.to_f64().abs()).filter(|it| it.is_finite() && *it > 0.0);
    let (least, most) = (sizes().fold(f64::MAX, f64::min), sizes().fold(0.0, f64::max));
    // Beyond the digits that a dtype has, zeros before the point would be made up.
    let cutoff = match dtype {
        DType::F64 => 1e8,
        DType::F32 => 1e6,
        _ => 1e3,
    };
    let scientific = most >= cutoff || least < 1e-4 || most / least > 1e3;
    let split = |value: &Scalar| {
        let x = value.to_f64();
        let text = |n: usize| if scientific { format!("{x:.n$e}") } else { format!("{x:.n$}") };
        let same = |it: &String| {
            it.parse().is_ok_and(|y: f64| Scalar::from(y).to_bits(dtype) == value.to_bits(dtype))
        };
        let text = (0..digits).map(text).find(same).unwrap_or_else(|| text(digits));
        let (number, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        (
            whole.to_owned(),
            fraction.trim_end_matches('0').to_owned(),
            exponent.parse().unwrap_or(0i32),
        )
    };
    let parts: Vec<_> = values.iter().map(split).collect();
    let least_width = usize::from(alone && !scientific);
    let width = parts.iter().map(|part| part.1.len()).fold(least_width, usize::max);
    let cell =
        |(value, (whole, fraction, exponent)): (&Scalar, (_, String, _))| match value.to_f64() {
            x if !x.is_finite() => x.to_string().to_lowercase(),
            // The digits that align it are the number's own, and not zeros.
            x if scientific && fraction.len() < width => {
                let text = format!("{x:.width$e}");
                let (number, exponent) = text.split_once('e').unwrap_or((&text, "0"));
                format!("{number}e{:+03}", exponent.parse().unwrap_or(0i32))
            }
            _ if scientific => format!("{whole}.{fraction}e{exponent:+03}"),
            _ if alone => format!("{whole}.{fraction:0<width$}"),
            _ => format!("{whole}.{fraction:<width$}"),
        };
    values.iter().zip(parts).map(cell).collect()
}
