//! A suite that checks an ndkeel backend or helper against a float64 reference.
