//! Device memory for tensors: blocks, contexts, a caching pool, workspaces and limits.
