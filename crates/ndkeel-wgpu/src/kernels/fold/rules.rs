//! What each fold computes, as WGSL expressions around one of the merges in `monoids.wgsl`.
//!
//! `$A` is the type that it accumulates in. A term sees the inputs' elements as `x` and `y` and its
//! position as `index`. A result sees the merged `state`, whose slots are `s` if they are floats.
//! Both see the job's two parameters as `p` and `q`.

use ndkeel_core::DType;
use ndkeel_ops::PairReduction;

use crate::wgsl::{cast, name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::kernels) enum Kind {
    Sum,
    Product,
    /// A product in float32 as its significand and its tag, which are the two words of a uint64.
    /// The terms are floats, or such words again.
    SplitProduct,
    /// The sum over `p`.
    Mean,
    /// Minus infinity for no terms.
    Max,
    Min,
    ArgMax,
    ArgMin,
    /// The squared deviations over `p`.
    Variance,
    Deviation,
    LogSumExp,
    Norm1,
    Norm2,
    NormInfinity,
    /// Of order `p`, whose reciprocal is `q`.
    Norm,
    /// The same for an order between -1 and 1, whose powers cannot overflow.
    FractionalNorm,
    All,
    Any,
    CountNonzero,
    /// `p` is the number of terms.
    Pair(PairReduction),
    Softmax,
    LogSoftmax,
    /// The share of each part of attention's keys, given its largest score and its total weight.
    Shares,
    /// `p` is the number of terms, and `q` is added under the root.
    LayerNorm,
    RmsNorm,
}

/// A kind of fold for the dtypes of its inputs and its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rule {
    pub(super) kind: Kind,
    pub(super) input: DType,
    pub(super) output: DType,
}

/// A merge, and how many slots of a state it uses.
type Monoid = (&'static str, usize);

const SUM: Monoid = ("sum", 1);
const TWO_SUMS: Monoid = ("sums", 2);
const THREE_SUMS: Monoid = ("sums", 3);
const FOUR_SUMS: Monoid = ("sums", 4);
const PRODUCTS: Monoid = ("products", 4);
const POWERS: Monoid = ("powers", 3);
const PRODUCT: Monoid = ("product", 2);
const LARGEST: Monoid = ("largest", 2);
const SMALLEST: Monoid = ("smallest", 2);
const KEYS: Monoid = ("keys", 1);
const MOMENTS: Monoid = ("moments", 4);
const EXPONENTIALS: Monoid = ("exponentials", 2);

const PLAIN: &str = "tagged_$A(x, 0u)";
const RANKED: &str = "tagged_$A(x, ~index)";
const SQUARE: &str = "square_$A(x)";
const FACTOR: &str = "factor_$A(x, 0)";
const NONZERO: &str = "tagged_$A(vec2($NONZERO, 0u), 0u)";
const MOMENT: &str = "moments_$A(x, $EXCESS)";
const EXPONENTIAL: &str = "pack_$A(x, 1.0, 0.0, 0.0)";
const FIRST: &str = "first_$A(state)";
const ROOT: &str = "shifted_$A(sqrt_$A(squares_$A(s)), squares_unit_$A(s))";
const SPLIT: &str = "vec2(state[0].x, state[1].x)";
const POSITION: &str = "vec2(~state[1].x, 0u)";

impl Kind {
    /// The monoid, the state of one term, and the result. For a kind that [spreads](Self::spread)
    /// the result is again a state.
    fn parts(self, input: DType) -> (Monoid, &'static str, &'static str) {
        use PairReduction::{Cosine, Dot, Euclidean, Hamming, Manhattan};
        match self {
            Self::Sum => (SUM, PLAIN, FIRST),
            Self::Product => (PRODUCT, FACTOR, "product_$A(state)"),
            Self::SplitProduct if input.is_float() => (PRODUCT, FACTOR, SPLIT),
            Self::SplitProduct => (PRODUCT, "State(a.xx, a.yy, vec2(0u), vec2(0u))", SPLIT),
            Self::Mean => (TWO_SUMS, "with_spares_$A(x, 0.0)", "mean_$A(s, p)"),
            Self::Max if input.is_float() => (KEYS, "keyed_$A(x)", "unkeyed_$A(state)"),
            Self::Min if input.is_float() => {
                (KEYS, "keyed_$A(negate_$A(x))", "negate_$A(unkeyed_$A(state))")
            }
            Self::Max => (LARGEST, RANKED, FIRST),
            Self::Min => (SMALLEST, RANKED, FIRST),
            Self::ArgMax => (LARGEST, RANKED, POSITION),
            Self::ArgMin => (SMALLEST, RANKED, POSITION),
            Self::Variance => (MOMENTS, MOMENT, "shifted_$A(s.w / p, 2 * pivot_unit_$A(s.y))"),
            Self::Deviation => {
                (MOMENTS, MOMENT, "shifted_$A(sqrt_$A(s.w / p), pivot_unit_$A(s.y))")
            }
            Self::LogSumExp => (EXPONENTIALS, EXPONENTIAL, "s.x + log_$A(s.y)"),
            Self::Norm1 => (SUM, "tagged_$A(abs(x), 0u)", FIRST),
            Self::Norm2 => (THREE_SUMS, SQUARE, ROOT),
            Self::NormInfinity => (LARGEST, "tagged_$A(abs_$A(x), 1u)", FIRST),
            Self::Norm => {
                (POWERS, "power_$A(x, p)", "pow_$A(s.x, q) * select(s.y, 1.0, equals_$A(s.x, 0.0))")
            }
            Self::FractionalNorm => (SUM, "tagged_$A(pow_$A(abs_$A(x), p), 0u)", "pow_$A(s.x, q)"),
            Self::All => {
                (SUM, "tagged_$A(vec2(1u - $NONZERO, 0u), 0u)", "u32(all(state[0] == vec2(0u)))")
            }
            Self::Any => (SUM, NONZERO, "u32(any(state[0] != vec2(0u)))"),
            Self::CountNonzero => (SUM, NONZERO, FIRST),
            Self::Pair(Dot) => (SUM, "tagged_$A(x * y, 0u)", FIRST),
            Self::Pair(Euclidean) => (THREE_SUMS, "square_$A(x - y)", ROOT),
            Self::Pair(Manhattan) => (SUM, "tagged_$A(abs(x - y), 0u)", FIRST),
            Self::Pair(Hamming) => (SUM, "tagged_$A($A(u32(!equals_$A(x, y))), 0u)", "s.x / p"),
            Self::Pair(Cosine) => (
                PRODUCTS,
                "products_$A(x, y)",
                "select(s.x / sqrt_$A(s.y) / sqrt_$A(s.z), 0.0, equals_$A(sqrt_$A(s.y) * sqrt_$A(s.z), 0.0))",
            ),
            Self::Pair(_) => (FOUR_SUMS, "bounds_$A(x, y)", "jaccard_$A(s)"),
            Self::Softmax => (
                EXPONENTIALS,
                EXPONENTIAL,
                "pack_$A(s.x, select(nan_$A(), 1.0 / s.y, is_finite_$A(s.x)), 0.0, 0.0)",
            ),
            Self::LogSoftmax => (
                EXPONENTIALS,
                EXPONENTIAL,
                "pack_$A(s.x, select(nan_$A(), log_$A(s.y), is_finite_$A(s.x)), 0.0, 0.0)",
            ),
            Self::Shares => (
                EXPONENTIALS,
                "pack_$A(x, y, 0.0, 0.0)",
                "pack_$A(s.x, inverse_total_$A(s.y), 0.0, 0.0)",
            ),
            Self::LayerNorm => (MOMENTS, MOMENT, "normaliser_$A(s, p, q)"),
            Self::RmsNorm => (
                THREE_SUMS,
                SQUARE,
                "pack_$A(inverse_root_$A(squares_$A(s) / p, q, squares_unit_$A(s)), power_of_two_$A(-squares_unit_$A(s)), 0.0, 0.0)",
            ),
        }
    }

    /// For a kind whose output has an element for each term, that element. It sees the row's
    /// result as `s`, and a weight and a bias as `y` and `z`.
    pub(super) fn spread(self) -> Option<&'static str> {
        match self {
            Self::Softmax => Some("exp_$A(x - s.x) * s.y"),
            Self::LogSoftmax => Some("rounded_$A(x - s.x) - s.y"),
            Self::Shares => Some("select(exp_$A(x - s.x) * y * s.y, 0.0, equals_$A(y, 0.0))"),
            Self::LayerNorm => Some("normalised_$A(x, s) * y + z"),
            Self::RmsNorm => Some("rounded_$A(rounded_$A(x * s.y) * s.x) * y"),
            _ => None,
        }
    }

    pub(super) fn inputs(self) -> usize {
        match self {
            Self::LayerNorm => 3,
            Self::RmsNorm | Self::Shares | Self::Pair(_) => 2,
            _ => 1,
        }
    }

    /// Whether a term is made of two inputs' elements.
    pub(super) fn pairs(self) -> bool {
        matches!(self, Self::Pair(_) | Self::Shares)
    }

    pub(super) fn gives_position(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }
}

impl Rule {
    pub(super) fn accumulator(self) -> DType {
        match self.kind {
            Kind::All | Kind::Any => DType::I64,
            Kind::ArgMax | Kind::ArgMin => self.input.compute(),
            Kind::SplitProduct => DType::F32,
            _ => self.output.compute(),
        }
    }

    fn parts(self) -> (Monoid, &'static str, &'static str) {
        self.kind.parts(self.input)
    }

    pub(super) fn slots(self) -> usize {
        self.parts().0.1
    }

    /// Statements that return the state of the term whose elements have the bits `a` and `b`.
    pub(super) fn term(self) -> String {
        let (input, wide) = (self.input, self.accumulator());
        let element = format!("decode_{}(a)", name(input));
        // What an integer loses on its way to a float, which may be all of its deviation.
        let excess = match input.is_integer() && input.size() >= 4 {
            true => {
                let long = if input.is_signed() { DType::I64 } else { DType::U64 };
                let (exact, near) = (cast(&element, input, long), cast("x", wide, long));
                cast(&format!("subtract_int64({exact}, {near})"), DType::I64, wide)
            }
            false => "0.0".to_owned(),
        };
        let term = self.parts().1.replace("$EXCESS", &excess);
        self.body(&term.replace("$NONZERO", &cast(&element, input, DType::Bool)))
    }

    /// Statements that return the merge of the states `a` and `b`.
    pub(super) fn merge(self) -> String {
        format!("return merge_{}_{}(a, b);", self.parts().0.0, name(self.accumulator()))
    }

    /// Statements that return a state: the one to spread, or the output's bits in the first slot.
    pub(super) fn result(self) -> String {
        let result = self.parts().2;
        match self.kind.spread() {
            Some(_) => self.body(result),
            None => self.body(&format!("tagged_{}({result}, 0u)", name(self.output))),
        }
    }

    /// Statements that return the bits of one element of a spread output.
    pub(super) fn spread(self) -> String {
        let element = self.kind.spread().unwrap_or_default();
        self.body(&format!("encode_{}({element})", name(self.output)))
    }

    /// Returns `expression` after defining those of the usual names that it uses.
    fn body(self, expression: &str) -> String {
        let (input, wide) = (self.input, self.accumulator());
        let element = |bits: &str| cast(&format!("decode_{}({bits})", name(input)), input, wide);
        let names = [
            ("x", element("a")),
            ("y", element("b")),
            ("z", element("c")),
            ("s", "unpack_$A(state)".to_owned()),
            ("p", "decode_$A(parameters.xy)".to_owned()),
            ("q", "decode_$A(parameters.zw)".to_owned()),
        ];
        let words = || expression.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
        let used = |name: &str| words().any(|word| word.split('.').next() == Some(name));
        let lets =
            names.iter().filter(|it| used(it.0)).map(|(name, it)| format!("let {name} = {it}; "));
        format!("{}return {expression};", lets.collect::<String>()).replace("$A", name(wide))
    }
}
