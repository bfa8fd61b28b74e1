//! The one error type of the runtime: a kind to match on and a message that names the cause.

use std::fmt;

/// The result of a fallible ndkeel call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes, axes or strides that do not fit the op or each other.
    Shape,
    /// A dtype that the op does not take, or operands of different dtypes.
    DType,
    /// Any other argument that is missing, unknown or out of its range.
    Argument,
    /// An index, in a tensor of indices, that lies outside its axis.
    IndexOutOfRange,
    /// An output that overlaps itself or an input.
    Overlap,
    /// The device, or the limit set for it, has no room. All figures are bytes.
    OutOfMemory {
        /// What was asked for.
        requested: usize,
        /// What the device held at the time.
        in_use: usize,
        /// What it may hold.
        limit: usize,
    },
    /// A read of memory that was never written.
    Uninitialized,
    /// A use of memory that was freed.
    Freed,
    /// A conflict with a live host view of the same memory.
    Busy,
    /// A write to a constant.
    ReadOnly,
    /// Operands that live on different devices or runtimes.
    DeviceMismatch,
    /// No device matches the request.
    NoDevice,
    /// The device is gone, and its memory with it.
    DeviceLost,
    /// The device cannot do this, and may not fall back to the host.
    Unsupported,
    /// A call that has no meaning while a plan is being recorded.
    Recording,
    /// A helper failed, panicked, or disagreed with the built-in kernel.
    Helper,
    /// A shader did not compile, or the GPU refused a command.
    Shader,
    /// A cache or registry has no such entry.
    NotFound,
    /// A file, an expression or a packed surface is malformed.
    Format,
    /// The operating system refused a read or a write.
    Io,
}

/// A failure, with a message that names its cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error of the given kind. The message starts in lower case and has no full stop.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// The kind, for callers that recover from some failures.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Says where the failure happened: the message becomes `place: message`.
    #[cold]
    #[must_use]
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.0.1 = format!("{place}: {}", self.0.1);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

// `main` and `unwrap` print errors with `Debug`, so it has to read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from an [`ErrorKind`] variant and format arguments.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns the [`error!`] of the remaining arguments unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::error!($($error)+)),
        }
    };
}
