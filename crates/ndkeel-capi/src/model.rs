//! ONNX models.

use std::ffi::{CString, c_char, c_void};

use ndkeel::{Result, Tensor};
use ndkeel_core::{ensure, error};
use ndkeel_onnx::{Model, Port};

use crate::handles::{self, ndkeel_handle};
use crate::pointers::{items, place, room, text};
use crate::status::{guard, ndkeel_status};

struct Loaded {
    model: Model,
    /// Those of its inputs, and those of its outputs.
    names: [Vec<CString>; 2],
}

fn insert(model: Model) -> Result<ndkeel_handle> {
    let name = |port: &Port| {
        CString::new(port.name()).map_err(|_| error!(Format, "{port} has a zero byte in its name"))
    };
    let names = [
        model.inputs().map(name).collect::<Result<_>>()?,
        model.outputs().map(name).collect::<Result<_>>()?,
    ];
    Ok(handles::insert(Loaded { model, names }))
}

/// Loads an ONNX file, with any external data beside it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_model_open(
    runtime: ndkeel_handle,
    path: *const c_char,
    model: *mut ndkeel_handle,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (path, model) = unsafe { (text(path, "path")?, place(model, "model")?) };
        model.write(insert(Model::open(&*handles::runtime(runtime)?, path)?)?);
        Ok(())
    })
}

/// Loads an ONNX file from memory, which is not needed afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_model_from_bytes(
    runtime: ndkeel_handle,
    file: *const c_void,
    bytes: usize,
    model: *mut ndkeel_handle,
) -> ndkeel_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (file, model) =
            unsafe { (items(file.cast::<u8>(), bytes, "file")?, place(model, "model")?) };
        model.write(insert(Model::from_bytes(&*handles::runtime(runtime)?, file.to_vec())?)?);
        Ok(())
    })
}

/// The name of a model's input `n`, which is valid until the model is released, or null past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_model_input(
    model: ndkeel_handle,
    n: usize,
    name: *mut *const c_char,
) -> ndkeel_status {
    // SAFETY: the caller's promise.
    unsafe { port(model, [0, n], name) }
}

/// The same for its outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_model_output(
    model: ndkeel_handle,
    n: usize,
    name: *mut *const c_char,
) -> ndkeel_status {
    // SAFETY: the caller's promise.
    unsafe { port(model, [1, n], name) }
}

unsafe fn port(
    model: ndkeel_handle,
    [side, n]: [usize; 2],
    name: *mut *const c_char,
) -> ndkeel_status {
    guard(|| {
        let loaded = handles::get::<Loaded>(model, "model")?;
        // SAFETY: the caller's promise.
        unsafe { place(name, "name") }?
            .write(loaded.names[side].get(n).map_or(std::ptr::null(), |it| it.as_ptr()));
        Ok(())
    })
}

/// Runs a model on a tensor for each of its inputs, by name. It gives a new tensor for each of its
/// outputs, in their order, and `output_count` must be their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ndkeel_model_run(
    model: ndkeel_handle,
    names: *const *const c_char,
    inputs: *const ndkeel_handle,
    input_count: usize,
    outputs: *mut ndkeel_handle,
    output_count: usize,
) -> ndkeel_status {
    guard(|| {
        let Loaded { model, .. } = &*handles::get(model, "model")?;
        let count = model.outputs().len();
        ensure!(
            output_count == count,
            Argument,
            "the model has {count} outputs, not {output_count}"
        );
        // SAFETY: the caller's promise.
        let (names, inputs) =
            unsafe { (items(names, input_count, "names")?, items(inputs, input_count, "inputs")?) };
        // SAFETY: the same, for each name.
        let named = |(&name, &x)| Ok((unsafe { text(name, "a name") }?, handles::tensor(x)?));
        let held = names.iter().zip(inputs).map(named).collect::<Result<Vec<_>>>()?;
        // SAFETY: the same. The inputs have been read, so the outputs may take their place.
        let outputs = unsafe { room(outputs, output_count, "outputs") }?;
        let results = model.run(&held.iter().map(|it| (it.0, &*it.1)).collect::<Vec<_>>())?;
        for (output, (_, x)) in outputs.iter_mut().zip(results.iter()) {
            output.write(handles::insert(Tensor::clone(x)));
        }
        Ok(())
    })
}
