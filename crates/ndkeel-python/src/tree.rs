//! The arrays in nested tuples, lists and dicts: the arguments and results of a transformed function.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};

use crate::array::Array;

/// A list that holds itself is refused at this depth.
const MOST_DEPTH: usize = 64;

enum Node<'a, 'py> {
    Array(&'a Bound<'py, Array>),
    /// Another library's array, or the class `Array`, which marks the place of one.
    Foreign,
    Sequence,
    Dict(&'a Bound<'py, PyDict>),
    Other,
}

fn node<'a, 'py>(tree: &'a Bound<'py, PyAny>, depth: usize) -> PyResult<Node<'a, 'py>> {
    if depth > MOST_DEPTH {
        return Err(PyValueError::new_err(format!("containers nest deeper than {MOST_DEPTH}")));
    }
    let py = tree.py();
    Ok(if let Ok(array) = tree.cast_exact::<Array>() {
        // A quantised weight cannot change, so it counts as a constant.
        if array.get().0.format().is_none() { Node::Array(array) } else { Node::Other }
    } else if tree.is(py.get_type::<Array>()) {
        Node::Foreign
    } else if tree.is_instance_of::<PyTuple>() || tree.is_instance_of::<PyList>() {
        Node::Sequence
    } else if let Ok(dict) = tree.cast::<PyDict>() {
        Node::Dict(dict)
    } else if tree.is_none()
        || tree.is_instance_of::<PyInt>()
        || tree.is_instance_of::<PyFloat>()
        || tree.is_instance_of::<PyString>()
        || tree.is_instance_of::<PyType>()
        || !tree.hasattr("__dlpack__")?
    {
        Node::Other
    } else {
        Node::Foreign
    })
}

struct Flat<'py> {
    /// The containers' lengths and the arrays' types and layouts.
    words: Vec<u8>,
    /// All else, by which two calls differ too.
    others: Vec<Bound<'py, PyAny>>,
    arrays: Bound<'py, PyList>,
}

impl<'py> Flat<'py> {
    fn word(&mut self, word: usize) {
        self.words.extend_from_slice(&word.to_le_bytes());
    }

    fn describe(&mut self, array: &Array) {
        self.words.push(b'a');
        // A recording would be spoiled by the question, and needs no key.
        if !ndkeel::Runtime::is_recording() {
            self.words.extend(array.kind().to_le_bytes());
        }
    }

    fn add(&mut self, tree: &Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        match node(tree, depth)? {
            Node::Array(array) => {
                self.describe(array.get());
                return self.arrays.append(array);
            }
            Node::Foreign => {
                let array = crate::python(tree.py(), "_creation", "asarray")?.call1((tree,))?;
                return self.add(&array, depth + 1);
            }
            Node::Sequence => {
                self.words.push(b's');
                self.word(tree.len()?);
                tree.try_iter()?.try_for_each(|item| self.add(&item?, depth + 1))?;
            }
            Node::Dict(dict) => {
                self.words.push(b'd');
                self.word(dict.len());
                for (key, value) in dict.copy()? {
                    self.others.push(key);
                    self.add(&value, depth + 1)?;
                }
            }
            Node::Other => {
                self.words.push(b'o');
                if let Ok(weight) = tree.cast_exact::<Array>() {
                    self.describe(weight.get());
                    self.word(weight.get().0.block().id() as usize);
                    self.word(*weight.get().0.layout().offset());
                } else if let Ok(real) = tree.cast::<PyFloat>() {
                    // By its bits, since NaN is unequal to itself and the two zeros are equal.
                    self.words.extend(real.value().to_le_bytes());
                } else {
                    self.others.push(tree.clone());
                }
            }
        }
        self.others.push(tree.get_type().into_any());
        Ok(())
    }
}

/// The arrays of a tree in order, and a key that is equal for trees which differ only in their values.
#[pyfunction]
pub(crate) fn flatten<'py>(
    tree: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyList>, Bound<'py, PyTuple>)> {
    let py = tree.py();
    let mut flat = Flat { words: Vec::new(), others: Vec::new(), arrays: PyList::empty(py) };
    flat.add(tree, 0)?;
    flat.others.push(PyBytes::new(py, &flat.words).into_any());
    Ok((flat.arrays, PyTuple::new(py, flat.others)?))
}

/// A copy of a tree, with the `items` in the places of its arrays.
#[pyfunction]
pub(crate) fn rebuild<'py>(
    tree: &Bound<'py, PyAny>,
    items: &Bound<'py, PyList>,
) -> PyResult<Bound<'py, PyAny>> {
    replace(tree, &mut items.iter(), 0)
}

fn replace<'py>(
    tree: &Bound<'py, PyAny>,
    items: &mut impl Iterator<Item = Bound<'py, PyAny>>,
    depth: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let py = tree.py();
    match node(tree, depth)? {
        Node::Array(_) | Node::Foreign => {
            items.next().ok_or_else(|| PyValueError::new_err("there are more places than arrays"))
        }
        Node::Sequence => {
            let list = PyList::empty(py);
            tree.try_iter()?.try_for_each(|it| list.append(replace(&it?, items, depth + 1)?))?;
            if tree.is_exact_instance_of::<PyList>() {
                Ok(list.into_any())
            } else if tree.is_exact_instance_of::<PyTuple>() {
                Ok(list.to_tuple().into_any())
            } else if tree.hasattr("_make")? {
                tree.call_method1("_make", (list,))
            } else {
                tree.get_type().call1((list,))
            }
        }
        Node::Dict(dict) => {
            let copy = dict.call_method0("copy")?;
            for (key, value) in dict.copy()? {
                copy.set_item(key, replace(&value, items, depth + 1)?)?;
            }
            Ok(copy)
        }
        Node::Other => Ok(tree.clone()),
    }
}
