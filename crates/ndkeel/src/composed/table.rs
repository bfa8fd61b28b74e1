//! The composed ops by name, with PyTorch's names and meanings where it has them.

use ndkeel_core::{Dim, Dims, Result, ensure, error};

use super::{Filter, Interpolation, Padding, Sliding};
use crate::{Tensor, Value};

/// An op that is made of others. [`Runtime::call`](crate::Runtime::call) takes its name, but it has no
/// [`Op`](crate::Op): plans, helpers and packed surfaces see its parts.
#[derive(Clone, Copy, Debug)]
pub struct Composed {
    name: &'static str,
    params: &'static str,
    summary: &'static str,
    body: fn(&Given) -> Result<Tensor>,
}

const CONV: &str = "x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1";
const TRANSPOSED: &str =
    "x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1";
const MAX: &str = "x, kernel, stride, padding=0, dilation=1, ceil_mode=False";
const MEAN: &str = "x, kernel, stride, padding=0, ceil_mode=False, count_include_pad=True";

const fn op(
    name: &'static str,
    params: &'static str,
    summary: &'static str,
    body: fn(&Given) -> Result<Tensor>,
) -> Composed {
    Composed { name, params, summary, body }
}

#[rustfmt::skip]
static ALL: &[Composed] = &[
    op("conv1d", CONV, "`conv2d` over `[n, c, w]`.", |it| conv(it, 3)),
    op("conv3d", CONV, "`conv2d` over `[n, c, d, h, w]`.", |it| conv(it, 5)),
    op("conv_transpose1d", TRANSPOSED, "The transpose of `conv1d`, with filters `[c, out / groups, k]`.", |it| conv(it, 3)),
    op("conv_transpose2d", TRANSPOSED, "The transpose of `conv2d`.", |it| conv(it, 4)),
    op("conv_transpose3d", TRANSPOSED, "The transpose of `conv3d`.", |it| conv(it, 5)),
    op("max_pool", MAX, "The maximum of each window of `[n, c, ...]`, over one to three axes.",
        |it| it.x()?.max_pool(&it.sizes("kernel")?, &it.sliding()?)),
    op("max_pool_indices", MAX, "Where in its channel each of those maxima lies, as int64.",
        |it| it.x()?.max_pool_indices(&it.sizes("kernel")?, &it.sliding()?)),
    op("avg_pool", MEAN, "The mean of each window of `[n, c, ...]`, over one to three axes.",
        |it| it.x()?.avg_pool(&it.sizes("kernel")?, &it.sliding()?, it.flag("count_include_pad")?)),
    op("resize", "x, size, mode='nearest', align_corners=False, antialias=False",
        "Gives the last axes the extents `size`. The mode is 'nearest', 'linear' or 'cubic'.", resize),
    op("grid_sample", "x, grid, mode='linear', padding_mode='zeros', align_corners=False",
        "The values of `[n, c, ...]` at places from −1 to 1. Beyond lie 'zeros', the 'border' or a 'reflection'.", grid_sample),
    op("pad_with", "x, widths, mode", "`pad` with the tensor's own elements: 'edge', 'reflect', 'symmetric' or 'wrap'.", pad_with),
    op("group_norm", "x, groups, weight, bias, eps=1e-5", "Normalises each group of channels, then scales and shifts each channel.",
        |it| it.x()?.group_norm(it.size("groups")?, it.tensor("weight")?, it.tensor("bias")?, it.real("eps")?)),
    op("instance_norm", "x, weight, bias, eps=1e-5", "`group_norm` with a group for each channel.",
        |it| it.x()?.instance_norm(it.tensor("weight")?, it.tensor("bias")?, it.real("eps")?)),
    op("einsum", "equation, operands", "NumPy's `einsum` of a list of tensors, contracted from left to right.", einsum),
    op("fft", "x, axis=-2, inverse=False", "The Fourier transform of pairs of reals `[..., 2]`, or of reals `[..., 1]`.",
        |it| it.x()?.fft(it.integer("axis")?, it.flag("inverse")?)),
    op("stft", "x, window, hop", "The `fft` of windowed frames of `[..., samples, parts]`, as `[..., frames, len, 2]`.",
        |it| it.x()?.stft(it.tensor("window")?, it.size("hop")?)),
    op("lstm", "x, h, c, weight_ih, weight_hh, bias_ih=None, bias_hh=None", "Each hidden state of an LSTM over `[steps, batch, in]`.",
        |it| Ok(it.x()?.lstm([it.tensor("h")?, it.tensor("c")?], it.weights()?, it.biases()?)?.0)),
    op("gru", "x, h, weight_ih, weight_hh, bias_ih=None, bias_hh=None", "Each hidden state of a GRU over `[steps, batch, in]`.",
        |it| it.x()?.gru(it.tensor("h")?, it.weights()?, it.biases()?)),
    op("nonzero", "x", "The indices `[count, rank]` of what is not zero. It cannot be recorded.", |it| it.x()?.nonzero()),
    op("multinomial", "x, samples, replacement=False", "Draws positions along the last axis, in proportion to the values.",
        |it| it.x()?.multinomial(it.size("samples")?, it.flag("replacement")?)),
];

impl Composed {
    /// Every composed op.
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.iter().copied()
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its name and parameters, as Python would write them.
    pub fn signature(self) -> String {
        format!("{}({})", self.name, self.params)
    }

    /// What it gives.
    pub fn summary(self) -> &'static str {
        self.summary
    }

    pub(crate) fn call(self, positional: &[Value], keywords: &[(&str, Value)]) -> Result<Tensor> {
        let (mut given, mut used) = (Vec::new(), 0);
        for (n, param) in self.params.split(", ").enumerate() {
            let (name, default) =
                param.split_once('=').map_or((param, None), |it| (it.0, Some(it.1)));
            let value =
                positional.get(n).or(keywords.iter().find(|it| it.0 == name).map(|it| &it.1));
            used += usize::from(value.is_some());
            let value = value.cloned().or(default.map(literal));
            given.push((name, value.ok_or_else(|| error!(Argument, "{name} is missing"))?));
        }
        ensure!(used == positional.len() + keywords.len(), Argument, "takes ({})", self.params);
        (self.body)(&Given(given))
    }
}

fn literal(text: &str) -> Value {
    match (text, text.parse::<i64>(), text.parse::<f64>()) {
        ("None", ..) => Value::None,
        ("True" | "False", ..) => (text == "True").into(),
        (_, Ok(whole), _) => whole.into(),
        (_, _, Ok(real)) => real.into(),
        _ => text.trim_matches('\'').into(),
    }
}

/// A value for each parameter.
#[derive(Debug)]
struct Given(Vec<(&'static str, Value)>);

impl Given {
    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.0 == name)
    }

    fn get<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Value) -> Result<T>) -> Result<T> {
        let found = self.0.iter().find(|it| it.0 == name).expect("the op has this parameter");
        read(&found.1).map_err(|error| error.context(name))
    }

    fn x(&self) -> Result<&Tensor> {
        self.tensor("x")
    }

    fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.get(name, tensor)
    }

    fn optional(&self, name: &str) -> Result<Option<&Tensor>> {
        self.get(name, |it| if let Value::None = it { Ok(None) } else { tensor(it).map(Some) })
    }

    fn real(&self, name: &str) -> Result<f64> {
        self.get(name, |it| Ok(it.number()?.to_f64()))
    }

    fn integer(&self, name: &str) -> Result<i64> {
        self.get(name, |it| it.integers(0)?[0].fixed().ok_or_else(|| it.is_not("a plain integer")))
    }

    fn flag(&self, name: &str) -> Result<bool> {
        self.get(name, |it| {
            if let Value::Bool(flag) = it { Ok(*flag) } else { Err(it.is_not("True or False")) }
        })
    }

    fn size(&self, name: &str) -> Result<usize> {
        self.get(name, |it| count(&it.integers(0)?[0]))
    }

    fn sizes(&self, name: &str) -> Result<Vec<usize>> {
        self.get(name, |it| it.integers(1)?.iter().map(count).collect())
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        self.get(name, |value| {
            let found = choices.iter().find(|it| matches!(value, Value::Str(text) if text == it.0));
            let names =
                || format!("one of {:?}", choices.iter().map(|it| it.0).collect::<Vec<_>>());
            found.map(|it| it.1).ok_or_else(|| value.is_not(&names()))
        })
    }

    fn sliding(&self) -> Result<Sliding> {
        let sliding = Sliding::new().stride(self.sizes("stride")?).padding(self.sizes("padding")?);
        Ok(sliding
            .dilation(if self.has("dilation") { self.sizes("dilation")? } else { vec![1] })
            .groups(if self.has("groups") { self.size("groups")? } else { 1 })
            .ceil_mode(self.has("ceil_mode") && self.flag("ceil_mode")?))
    }

    fn weights(&self) -> Result<[&Tensor; 2]> {
        Ok([self.tensor("weight_ih")?, self.tensor("weight_hh")?])
    }

    fn biases(&self) -> Result<[Option<&Tensor>; 2]> {
        Ok([self.optional("bias_ih")?, self.optional("bias_hh")?])
    }
}

fn tensor(value: &Value) -> Result<&Tensor> {
    if let Value::Tensor(tensor) = value { Ok(tensor) } else { Err(value.is_not("a tensor")) }
}

fn count(dim: &Dim) -> Result<usize> {
    dim.fixed()
        .and_then(|it| it.try_into().ok())
        .ok_or_else(|| error!(Argument, "{dim} is not a count"))
}

fn conv(it: &Given, rank: usize) -> Result<Tensor> {
    let (x, weight, bias) = (it.x()?, it.tensor("weight")?, it.optional("bias")?);
    ensure!(x.rank() == rank, Shape, "x must have {rank} axes, and is {x:?}");
    match it.has("output_padding") {
        true => x.conv_transpose(weight, bias, &it.sliding()?, &it.sizes("output_padding")?),
        false => x.conv(weight, bias, &it.sliding()?),
    }
}

fn mode(it: &Given, nearest: Interpolation, cubic: f64) -> Result<Interpolation> {
    it.choice(
        "mode",
        &[
            ("nearest", nearest),
            ("linear", Interpolation::Linear),
            ("cubic", Interpolation::Cubic(cubic)),
        ],
    )
}

fn resize(it: &Given) -> Result<Tensor> {
    // With antialiasing, PyTorch follows Pillow.
    let (antialias, size) =
        (it.flag("antialias")?, Dims::from(it.get("size", |it| it.integers(1))?));
    let filter = Filter::new(mode(it, Interpolation::Floor, if antialias { -0.5 } else { -0.75 })?);
    it.x()?.resize(
        size,
        filter.antialias(antialias).exclude_outside(antialias),
        it.flag("align_corners")?,
    )
}

fn grid_sample(it: &Given) -> Result<Tensor> {
    let beyond =
        [("zeros", None), ("border", Some(Padding::Edge)), ("reflection", Some(Padding::Reflect))];
    let (mode, padding) =
        (mode(it, Interpolation::NearestUp, -0.75)?, it.choice("padding_mode", &beyond)?);
    it.x()?.grid_sample(it.tensor("grid")?, mode, padding, it.flag("align_corners")?)
}

fn pad_with(it: &Given) -> Result<Tensor> {
    use Padding::{Edge, Reflect, Symmetric, Wrap};
    let modes = [("edge", Edge), ("reflect", Reflect), ("symmetric", Symmetric), ("wrap", Wrap)];
    let widths = it.get("widths", |it| it.integers(2))?;
    ensure!(widths.len().is_multiple_of(2), Shape, "widths needs [before, after] for each axis");
    it.x()?.pad_with(widths.as_chunks::<2>().0, it.choice("mode", &modes)?)
}

fn einsum(it: &Given) -> Result<Tensor> {
    let equation = it.get("equation", |it| {
        if let Value::Str(text) = it { Ok(text) } else { Err(it.is_not("text")) }
    })?;
    let operands = it.get("operands", |value| match value {
        Value::List(items) => items.iter().map(tensor).collect(),
        _ => Ok(vec![tensor(value)?]),
    })?;
    Tensor::einsum(equation, &operands)
}
