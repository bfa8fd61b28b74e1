//! Symbolic extents: sums, products and floor quotients of bounded parameters.
//!
//! A [`Dim`] is kept as a polynomial in a normal form, so that extents which are equal by algebra
//! compare equal, and it knows an interval that holds all its values.

mod algebra;
mod guard;
mod symbol;

use std::ops::{Add, Div, Mul, Sub};
use std::{fmt, sync::Arc};

use smallvec::{SmallVec, smallvec};

pub use self::guard::Guard;
pub use self::symbol::{Point, Symbol};

/// An integer that may depend on [`Symbol`]s: `(&n + 1) / 2 * &batch`.
///
/// `/` rounds down, and dividing by zero gives 0. A result that could leave int64, or that has more
/// than 65,536 parts, is *too large*, as is all that is made from it; whatever takes one refuses it.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Fixed(i64),
    Free(Arc<Sum>),
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Sum {
    /// Highest degree first. No two have the same atoms, and no factor is zero.
    terms: Vec<Term>,
    bounds: (i64, i64),
    /// The terms and atoms that an evaluation visits.
    parts: usize,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    /// Sorted, with repeats for powers.
    atoms: SmallVec<[Atom; 2]>,
    factor: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    Symbol(Symbol),
    Quotient(Dim, Dim),
}

impl Dim {
    const TOO_LARGE: Self = Self(Repr::Fixed(i64::MAX));

    /// Its value, if no symbol affects it.
    #[inline]
    pub fn fixed(&self) -> Option<i64> {
        match self.0 {
            Repr::Fixed(value) => Some(value),
            Repr::Free(_) => None,
        }
    }

    /// Whether it is too large to have a value.
    #[inline]
    pub fn is_too_large(&self) -> bool {
        self.fixed() == Some(i64::MAX)
    }

    /// An interval that holds every value. It is tight if no symbol appears twice.
    #[inline]
    pub fn bounds(&self) -> (i64, i64) {
        match &self.0 {
            Repr::Fixed(value) => (*value, *value),
            Repr::Free(sum) => sum.bounds,
        }
    }

    /// Its value at a point.
    #[inline]
    pub fn at(&self, point: &Point) -> i64 {
        match &self.0 {
            Repr::Fixed(value) => *value,
            Repr::Free(sum) => sum.at(point),
        }
    }

    /// Calls `visit` for each appearance of a symbol.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let Repr::Free(sum) = &self.0 else { return };
        for atom in sum.terms.iter().flat_map(|term| &term.atoms) {
            match atom {
                Atom::Symbol(symbol) => visit(symbol),
                Atom::Quotient(a, b) => [a, b].iter().for_each(|it| it.for_each_symbol(visit)),
            }
        }
    }
}

impl Sum {
    /// Nothing overflows: that was checked for the bounds, in this order.
    fn at(&self, point: &Point) -> i64 {
        let value = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => point.get(symbol),
            Atom::Quotient(a, b) => algebra::floor_divide(a.at(point), b.at(point)),
        };
        self.terms.iter().map(|it| it.atoms.iter().fold(it.factor, |x, atom| x * value(atom))).sum()
    }
}

impl Default for Dim {
    #[inline]
    fn default() -> Self {
        Self(Repr::Fixed(0))
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl From<$type> for Dim {
            #[inline]
            fn from(value: $type) -> Self {
                Self(Repr::Fixed(value.try_into().unwrap_or(i64::MAX)))
            }
        }
    )*};
}

integers!(usize, i32, i64);

impl From<&Dim> for Dim {
    #[inline]
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<&Symbol> for Dim {
    fn from(symbol: &Symbol) -> Self {
        match symbol.bounds() {
            (least, most) if least == most => least.into(),
            _ => Self::of_atom(Atom::Symbol(symbol.clone())),
        }
    }
}

impl Dim {
    fn of_atom(atom: Atom) -> Self {
        Self::of_terms(vec![Term { atoms: smallvec![atom], factor: 1 }])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:path;)*) => {$(
        impl<R: Into<Dim>> $trait<R> for &Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, right: R) -> Dim {
                $function(self, &right.into())
            }
        }

        impl<R: Into<Dim>> $trait<R> for Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, right: R) -> Dim {
                $function(&self, &right.into())
            }
        }
    )*};
}

operators! {
    Add add algebra::add;
    Sub sub algebra::subtract;
    Mul mul algebra::multiply;
    Div div algebra::divide;
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = match &self.0 {
            Repr::Fixed(value) => return value.fmt(f),
            Repr::Free(sum) => sum,
        };
        for (n, Term { atoms, factor }) in sum.terms.iter().enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][n.min(1)][usize::from(*factor < 0)])?;
            let size = factor.unsigned_abs();
            let size = (size != 1 || atoms.is_empty()).then(|| size.to_string());
            let atoms = atoms.iter().map(|atom| match atom {
                Atom::Symbol(symbol) => format!("{symbol:?}"),
                Atom::Quotient(a, b) if b.fixed().is_some() => format!("floor(({a}) / {b})"),
                Atom::Quotient(a, b) => format!("floor(({a}) / ({b}))"),
            });
            f.write_str(&size.into_iter().chain(atoms).collect::<Vec<_>>().join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
