//! Arithmetic on [`Dim`]s, which keeps their normal form.

use std::{borrow::Cow, cmp::Ordering, sync::Arc};

use smallvec::SmallVec;

use super::{Atom, Dim, Repr, Sum, Term};

/// Real extents have a handful of parts. The limit bounds the time of every operation.
const MOST_PARTS: usize = 1 << 16;
/// Quotients nest no deeper than this, so that no recursion runs out of stack.
const MOST_DEPTH: usize = 256;

type Interval = (i64, i64);

pub(super) fn floor_divide(a: i64, b: i64) -> i64 {
    let Some(quotient) = a.checked_div(b) else { return 0 };
    quotient - i64::from(a % b != 0 && (a < 0) != (b < 0))
}

#[inline]
pub(super) fn add(a: &Dim, b: &Dim) -> Dim {
    fixed(a, b, i64::checked_add).unwrap_or_else(|| [a, b].into_iter().cloned().sum())
}

#[inline]
pub(super) fn subtract(a: &Dim, b: &Dim) -> Dim {
    fixed(a, b, i64::checked_sub).unwrap_or_else(|| add(a, &multiply(b, &(-1).into())))
}

#[inline]
pub(super) fn multiply(a: &Dim, b: &Dim) -> Dim {
    fixed(a, b, i64::checked_mul).unwrap_or_else(|| match (a.fixed(), b.fixed()) {
        (Some(1), _) => b.clone(),
        (_, Some(1)) => a.clone(),
        _ => product(&a.terms(), &b.terms()).map_or(Dim::TOO_LARGE, Dim::of_terms),
    })
}

#[inline]
pub(super) fn divide(a: &Dim, b: &Dim) -> Dim {
    fixed(a, b, |a, b| Some(floor_divide(a, b))).unwrap_or_else(|| match b.fixed() {
        Some(0) => 0.into(),
        Some(1..) => by_constant(a, b.bounds().0),
        Some(_) => divide(&(a * -1), &(b * -1)),
        // Where the divisor is zero, so is the quotient, whatever cancels.
        None => (a.divided_exactly(b).filter(|_| b.bounds().0 > 0))
            .unwrap_or_else(|| Dim::of_atom(Atom::Quotient(a.clone(), b.clone()))),
    })
}

/// The result, if it takes no algebra.
#[inline]
fn fixed(a: &Dim, b: &Dim, op: impl Fn(i64, i64) -> Option<i64>) -> Option<Dim> {
    if a.is_too_large() || b.is_too_large() {
        return Some(Dim::TOO_LARGE);
    }
    Some(op(a.fixed()?, b.fixed()?).filter(|&it| it > i64::MIN).map_or(Dim::TOO_LARGE, Dim::from))
}

fn product(a: &[Term], b: &[Term]) -> Option<Vec<Term>> {
    let times = |(a, b): (&Term, &Term)| {
        let mut atoms: SmallVec<_> = a.atoms.iter().chain(&b.atoms).cloned().collect();
        atoms.sort();
        Some(Term { atoms, factor: a.factor.checked_mul(b.factor)? })
    };
    let pairs = a.iter().flat_map(|a| b.iter().map(move |b| (a, b)));
    (a.len() * b.len() <= MOST_PARTS).then(|| pairs.map(times).collect())?
}

/// Whole multiples of the divisor leave the quotient, so that what stays has factors below it.
fn by_constant(a: &Dim, divisor: i64) -> Dim {
    let scaled = |scale: &dyn Fn(i64) -> i64| {
        let terms = a.terms().into_owned().into_iter();
        Dim::of_terms(terms.map(|it| Term { factor: scale(it.factor), ..it }).collect())
    };
    let (whole, rest) =
        (scaled(&|it| it.div_euclid(divisor)), scaled(&|it| it.rem_euclid(divisor)));
    if rest.fixed().is_some() {
        return whole + rest / divisor;
    }
    let terms = rest.terms();
    let common =
        terms.iter().filter(|it| !it.atoms.is_empty()).map(|it| it.factor).fold(divisor, gcd);
    if common > 1 {
        let terms = terms.iter().map(|it| Term { factor: it.factor / common, ..it.clone() });
        return whole + Dim::of_terms(terms.collect()) / (divisor / common);
    }
    // floor((floor(x / c) + k) / d) is floor((x + k c) / (c d)), so strides in a row make one.
    for term in terms.iter().filter(|it| it.factor == 1) {
        if let [Atom::Quotient(x, c)] = &term.atoms[..]
            && c.fixed().is_some()
        {
            let others = &rest - Dim::of_terms(vec![term.clone()]);
            return whole + (others * c + x) / (c * divisor);
        }
    }
    whole + Dim::of_atom(Atom::Quotient(rest.clone(), divisor.into()))
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl std::iter::Sum for Dim {
    fn sum<I: Iterator<Item = Self>>(dims: I) -> Self {
        let mut terms = Vec::new();
        for dim in dims {
            if dim.is_too_large() {
                return dim;
            }
            terms.extend_from_slice(&dim.terms());
        }
        Self::of_terms(terms)
    }
}

impl Dim {
    /// The quotient, if `divisor` divides it as a polynomial.
    pub(crate) fn divided_exactly(&self, divisor: &Self) -> Option<Self> {
        let lead = divisor.terms().first()?.clone();
        let (mut rest, mut quotient) = (self.clone(), Vec::new());
        while let Some(mut term) = rest.terms().first().cloned() {
            for atom in &lead.atoms {
                term.atoms.remove(term.atoms.iter().position(|it| it == atom)?);
            }
            if rest.is_too_large() || term.factor.checked_rem(lead.factor)? != 0 {
                return None;
            }
            term.factor /= lead.factor;
            rest = rest - Self::of_terms(vec![term.clone()]) * divisor;
            quotient.push(term);
        }
        Some(Self::of_terms(quotient))
    }

    pub(super) fn terms(&self) -> Cow<'_, [Term]> {
        match &self.0 {
            Repr::Fixed(0) => Cow::Borrowed(&[]),
            Repr::Fixed(factor) => vec![Term { atoms: SmallVec::new(), factor: *factor }].into(),
            Repr::Free(sum) => Cow::Borrowed(&sum.terms),
        }
    }

    /// The normal form of a sum.
    pub(super) fn of_terms(mut terms: Vec<Term>) -> Self {
        let mut overflowed = false;
        terms.sort_by(|a, b| rank(b, a));
        terms.dedup_by(|later, kept| {
            let alike = later.atoms == kept.atoms;
            let (sum, wrapped) = kept.factor.overflowing_add(if alike { later.factor } else { 0 });
            (kept.factor, overflowed) = (sum, overflowed | wrapped);
            alike
        });
        terms.retain(|term| term.factor != 0);
        let atoms = || terms.iter().flat_map(|term| &term.atoms);
        let parts = terms.len() + atoms().map(Atom::parts).sum::<usize>();
        let simple =
            !overflowed && parts <= MOST_PARTS && atoms().all(|it| it.depth() <= MOST_DEPTH);
        match bounds(&terms).filter(|bounds| simple && bounds.0 > i64::MIN) {
            None => Self::TOO_LARGE,
            Some((least, most)) if least == most => least.into(),
            Some(bounds) => Self(Repr::Free(Arc::new(Sum { terms, bounds, parts }))),
        }
    }
}

/// An order of terms that multiplication keeps, which long division needs.
fn rank(a: &Term, b: &Term) -> Ordering {
    a.atoms.len().cmp(&b.atoms.len()).then_with(|| b.atoms.cmp(&a.atoms))
}

fn bounds(terms: &[Term]) -> Option<Interval> {
    terms.iter().try_fold((0i64, 0i64), |sum, term| {
        let times = |so_far, atom: &Atom| corners(so_far, atom.bounds()?, i64::checked_mul);
        let (least, most) = term.atoms.iter().try_fold((term.factor, term.factor), times)?;
        Some((sum.0.checked_add(least)?, sum.1.checked_add(most)?))
    })
}

/// The range of an operation that is monotonic in each operand.
fn corners(a: Interval, b: Interval, op: impl Fn(i64, i64) -> Option<i64>) -> Option<Interval> {
    let values = [op(a.0, b.0)?, op(a.0, b.1)?, op(a.1, b.0)?, op(a.1, b.1)?];
    Some((values.into_iter().min()?, values.into_iter().max()?))
}

impl Atom {
    fn bounds(&self) -> Option<Interval> {
        match self {
            Self::Symbol(symbol) => Some(symbol.bounds()),
            Self::Quotient(a, b) if b.bounds().0 > 0 => {
                corners(a.bounds(), b.bounds(), |a, b| Some(floor_divide(a, b)))
            }
            // No quotient is larger than by one or minus one.
            Self::Quotient(a, b) => {
                corners(a.bounds(), (b.bounds().0.signum(), 1), i64::checked_mul)
            }
        }
    }

    fn operands(&self) -> impl Iterator<Item = &Sum> {
        let dims = if let Self::Quotient(a, b) = self { Some([a, b]) } else { None };
        dims.into_iter().flatten().filter_map(|dim| match &dim.0 {
            Repr::Free(sum) => Some(&**sum),
            Repr::Fixed(_) => None,
        })
    }

    fn parts(&self) -> usize {
        1 + self.operands().map(|sum| sum.parts).sum::<usize>()
    }

    fn depth(&self) -> usize {
        let atoms = self.operands().flat_map(|sum| &sum.terms).flat_map(|term| &term.atoms);
        1 + atoms.map(Self::depth).max().unwrap_or(0)
    }
}
