"""Prints coefficients.rs: the polynomials of the transcendental functions. Needs mpmath."""

import struct
from collections.abc import Callable
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]

mp.mp.dps = 60
Function = Callable[[Any], Any]


def fit(target: Function, weight: Function, low: float, high: float, terms: int) -> list[Any]:
    """Least squares on Chebyshev nodes, reweighted toward the minimax fit (Lawson's method)."""
    count = 4 * terms + 8
    nodes = [low + (high - low) * (1 + mp.cospi((i + 0.5) / count)) / 2 for i in range(count)]
    rows = [[weight(x) * x**k for k in range(terms)] for x in nodes]
    wanted = [weight(x) * target(x) for x in nodes]
    shares = [mp.mpf(1)] * count
    best: list[Any] = []
    for _ in range(20 if terms < 12 else 3):
        scaled = mp.matrix([[mp.sqrt(s) * v for v in row] for s, row in zip(shares, rows)])
        right = mp.matrix([mp.sqrt(s) * v for s, v in zip(shares, wanted)])
        best = list(mp.lu_solve(scaled.T * scaled, scaled.T * right))
        errors = [abs(mp.fdot(row, best) - v) for row, v in zip(rows, wanted)]
        shares = [s * e / max(errors) for s, e in zip(shares, errors)]
    return best


def odd(function: Function) -> tuple[Function, Function]:
    """The target and weight for f(x) = x + x^3 P(x^2)."""
    return (lambda s: (function(mp.sqrt(s)) / mp.sqrt(s) - 1) / s), (lambda s: s)


def scaled_erfc(q: Any) -> Any:
    a = 2 * (1 + q) / (1 - q)
    return (1 + 2 * a) * mp.erfc(a) * mp.exp(a * a) - 1


def scaled_tail(u: Any) -> Any:
    a = 4 / (u + 0.5) - 4
    return mp.ncdf(-a) * mp.exp(a * a / 2) / (u + 0.5)


# Name, what it stands for, target, weight, then (low, high, terms) for float32 and for float64.
TABLE: list[tuple[Any, ...]] = [
    ("EXP", "exp(r) = 1 + r + r² P(r)", lambda r: (mp.expm1(r) - r) / r**2, abs,
     (-0.347, 0.347, 5), (-0.347, 0.347, 11)),
    ("LOG", "log(1 + f) = f + f² P(f)", lambda f: (mp.log1p(f) - f) / f**2, abs,
     (-0.334, 0.334, 8), (-0.334, 0.334, 20)),
    ("SIN", "sin(r) = r + r³ P(r²)", *odd(mp.sin), (0, 2.52, 4), (0, 2.52, 8)),
    ("TAN", "tan(r) = r + r³ P(r²)", *odd(mp.tan), (0, 0.64, 6), (0, 0.64, 14)),
    ("ASIN", "asin(r) = r + r³ P(r²)", *odd(mp.asin), (0, 0.25, 5), (0, 0.25, 12)),
    ("ATAN", "atan(r) = r + r³ P(r²)", *odd(mp.atan), (0, 1, 8), (0, 1, 20)),
    ("ERF", "erf(a) = 1 − exp(−a − a P(a))", lambda a: -mp.log(mp.erfc(a)) / a - 1,
     lambda a: a * mp.erfc(a) / mp.erf(a), (0, 4, 8), (0, 1, 15)),
    ("ERFC", "erfc(a) = exp(−a²) (1 + P(q)) / (1 + 2a), with q = (a − 2) / (a + 2)", scaled_erfc,
     lambda q: 1, (-1, 0.68, 10), (-1, 0.87, 24)),
    ("NORMAL", "Φ(−a) = exp(−a² / 2) t P(t − 1/2), with t = 4 / (a + 4)", scaled_tail,
     lambda u: 1 / scaled_tail(u), (-0.285, 0.5, 9), (-0.407, 0.5, 23)),
]


def literal(value: Any, single: bool) -> str:
    """The shortest decimal that reads back as the rounded value."""
    if not single:
        return repr(float(value))
    bits = struct.pack("f", float(value))
    (rounded,) = struct.unpack("f", bits)
    texts = (f"{rounded:.{digits}e}" for digits in range(1, 10))
    return next(text for text in texts if struct.pack("f", float(text)) == bits)


print("//! Polynomials, lowest power first. Written by `fit.py`, which holds their ranges.")
print("#![allow(clippy::approx_constant)]\n\nuse super::polynomial::Polynomial;")
for name, meaning, target, weight, *ranges in TABLE:
    single, double = (
        ", ".join(literal(c, place == 0) for c in fit(target, weight, *span))
        for place, span in enumerate(ranges)
    )
    print(f"\n/// {meaning}")
    print(f"pub(super) const {name}: Polynomial = Polynomial {{")
    print(f"single: &[{single}], double: &[{double}] }};")
