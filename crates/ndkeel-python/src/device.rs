//! Devices by name. Each has one runtime, which opens on first use and lasts as long as the process.

use std::cell::RefCell;
use std::sync::{Mutex, OnceLock, PoisonError};

use ndkeel::{Builder, DeviceId, Result, Runtime};
use ndkeel_core::error;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

use crate::errors::{Outcome, expected};
use crate::recording;
use crate::work::{briefly, has_lost_driver, released, use_driver, work};

static CPU: OnceLock<Runtime> = OnceLock::new();
/// Locked only without the GIL, so never across a fork.
static GPUS: Mutex<Vec<Runtime>> = Mutex::new(Vec::new());

thread_local! {
    /// The devices of the `with` statements that this thread is in.
    static CHOSEN: RefCell<Vec<Runtime>> = const { RefCell::new(Vec::new()) };
}

/// Where arrays live: 'cpu', 'gpu' (the best adapter), 'gpu:N', or 'best' (a hardware GPU, else the CPU).
///
/// Whatever takes a device also takes its name. Inside `with device:`, it is this thread's default.
#[pyclass(frozen, module = "ndkeel")]
pub(crate) struct Device(pub(crate) Runtime);

fn builder() -> Result<Builder> {
    let Some(text) = std::env::var_os("NDKEEL_THREADS") else { return Ok(Runtime::builder()) };
    let threads = text.to_str().and_then(|text| text.parse().ok());
    let threads =
        threads.ok_or_else(|| error!(Argument, "NDKEEL_THREADS is {text:?}, no count"))?;
    Ok(Runtime::builder().threads(threads))
}

pub(crate) fn cpu() -> Outcome<Runtime> {
    if let Some(runtime) = CPU.get() {
        return Ok(runtime.clone());
    }
    let runtime = briefly(|| builder()?.device("cpu").build())?;
    Ok(CPU.get_or_init(|| runtime).clone())
}

fn open(py: Python<'_>, name: &str) -> Outcome<Runtime> {
    /// Finding out opens a device.
    static BEST: OnceLock<String> = OnceLock::new();
    let name = match name {
        "gpu" => "gpu:0",
        "best" => BEST.get().map_or(name, String::as_str),
        _ => name,
    };
    if name == "cpu" {
        return cpu();
    }
    use_driver()?;
    let runtime = released(py, || {
        let gpus = &mut *GPUS.lock().unwrap_or_else(PoisonError::into_inner);
        let find = |name: &str| gpus.iter().find(|it| it.device().to_string() == name).cloned();
        if let Some(known) = find(name) {
            return Ok(known);
        }
        let new = builder()?.device(name).build()?;
        let known = find(&new.device().to_string());
        gpus.extend((known.is_none() && new.device() != DeviceId::CPU).then(|| new.clone()));
        Ok(known.unwrap_or(new))
    })?;
    if name == "best" {
        BEST.get_or_init(|| runtime.device().to_string());
    }
    if runtime.device() == DeviceId::CPU { cpu() } else { Ok(runtime) }
}

/// The runtime of a device, of its name, or else the default.
pub(crate) fn runtime(device: Option<&Bound<'_, PyAny>>) -> Outcome<Runtime> {
    let Some(device) = device.filter(|it| !it.is_none()) else {
        let chosen = || CHOSEN.with_borrow(|chosen| chosen.last().cloned());
        return recording::runtime().or_else(chosen).map_or_else(cpu, Ok);
    };
    match (device.cast::<Device>(), device.cast::<PyString>()) {
        (Ok(device), _) => Ok(device.get().0.clone()),
        (_, Ok(name)) => open(device.py(), name.to_str()?),
        _ => Err(expected("a device or its name", device)),
    }
}

#[pymethods]
impl Device {
    #[new]
    fn new(name: &Bound<'_, PyAny>) -> Outcome<Self> {
        runtime(Some(name)).map(Self)
    }

    /// 'cpu' or 'gpu'.
    #[getter]
    fn kind(&self) -> String {
        self.0.device().engine().to_string()
    }

    /// Its position among the devices of its kind.
    #[getter]
    fn index(&self) -> usize {
        self.0.device().index()
    }

    /// The hardware and its driver, for people.
    #[getter]
    fn description(&self) -> String {
        self.0.description()
    }

    /// Running totals by name, such as 'fallbacks': the ops that a GPU left to the CPU.
    fn counters(&self) -> std::collections::BTreeMap<&'static str, u64> {
        self.0.counters().into_iter().collect()
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        CHOSEN.with_borrow_mut(|chosen| chosen.push(this.get().0.clone()));
        this
    }

    #[pyo3(signature = (*_raised))]
    fn __exit__(&self, _raised: &Bound<'_, PyTuple>) {
        CHOSEN.with_borrow_mut(Vec::pop);
    }

    fn __str__(&self) -> String {
        self.0.device().to_string()
    }

    fn __repr__(&self) -> String {
        format!("Device('{}')", self.0.device())
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        match other.cast::<Self>() {
            Ok(other) => self.0 == other.get().0,
            Err(_) => other.extract::<&str>().is_ok_and(|name| name == self.__str__()),
        }
    }

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        PyString::new(py, &self.__str__()).hash()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Self>(), (self.__str__(),))
    }
}

/// Where new arrays go: the device of the recording, else of `with`, else the CPU.
#[pyfunction]
pub(crate) fn default_device() -> Outcome<Device> {
    runtime(None).map(Device)
}

/// The CPU, and then every GPU adapter that can be opened, from the best.
#[pyfunction]
pub(crate) fn devices(py: Python<'_>) -> Outcome<Vec<Device>> {
    if use_driver().is_err() {
        return Ok(vec![Device(cpu()?)]);
    }
    let all = released(py, || Ok(Runtime::devices()))?;
    Ok(all.iter().filter_map(|id| open(py, &id.to_string()).ok()).map(Device).collect())
}

/// Starts a device's random ops afresh. A seed gives the same bits on every device.
#[pyfunction]
#[pyo3(signature = (seed, /, *, device=None))]
pub(crate) fn seed(seed: u64, device: Option<&Bound<'_, PyAny>>) -> Outcome<()> {
    runtime(device)?.seed(seed);
    Ok(())
}

/// Waits until every GPU has done its work. Reading an array waits by itself.
#[pyfunction]
pub(crate) fn synchronize(py: Python<'_>) -> Outcome<()> {
    if has_lost_driver() {
        return Ok(());
    }
    let gpus = released(py, || Ok(GPUS.lock().unwrap_or_else(PoisonError::into_inner).clone()))?;
    gpus.iter().try_for_each(|gpu| work(py, gpu, || gpu.synchronize()))
}
