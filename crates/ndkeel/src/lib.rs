//! A tensor runtime for the CPU and any GPU: ten thousand small ops in one launch.
