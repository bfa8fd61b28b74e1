//! Many tensor ops packed into one argument surface, checked and planned.
