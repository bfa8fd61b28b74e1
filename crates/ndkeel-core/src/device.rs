//! Names for devices.

use std::fmt;

/// The kind of machine that runs a kernel. Helpers are keyed by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Engine {
    /// The host's processor.
    Cpu,
    /// A GPU, through wgpu.
    Gpu,
    /// A third party's backend, under a name of its choice.
    Other(&'static str),
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::Other(name) => name,
        })
    }
}

/// One device of a machine. Prints as `cpu` or `gpu:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId {
    engine: Engine,
    index: usize,
}

impl DeviceId {
    /// The host's processor.
    pub const CPU: Self = Self::new(Engine::Cpu, 0);

    /// The `index`-th device of an engine.
    pub const fn new(engine: Engine, index: usize) -> Self {
        Self { engine, index }
    }

    /// The kind of device.
    pub const fn engine(self) -> Engine {
        self.engine
    }

    /// Its position among the devices of its kind.
    pub const fn index(self) -> usize {
        self.index
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.engine {
            Engine::Cpu => f.pad("cpu"),
            engine => f.pad(&format!("{engine}:{}", self.index)),
        }
    }
}
