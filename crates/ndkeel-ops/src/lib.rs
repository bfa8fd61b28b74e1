//! The ndkeel op catalogue: names, numbers, shape rules and formulas.
