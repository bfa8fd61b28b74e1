//! A bounded, concurrent cache of constants in device memory.
