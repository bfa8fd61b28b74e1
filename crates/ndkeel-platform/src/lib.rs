//! Backend and helper traits, the helper registry and the executor of ndkeel.
