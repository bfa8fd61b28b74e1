//! A checkpoint's tensors by name.

use std::cell::RefCell;
use std::collections::HashSet;
use std::{fmt::Display, path::Path, rc::Rc};

use ndkeel::{DType, Error, ErrorKind, Result, Runtime, Tensor};
use ndkeel_io::TensorFile;

use crate::Settings;

/// The tensors of a checkpoint whose names start with some prefix.
#[derive(Clone, Debug)]
pub struct Weights {
    rt: Runtime,
    file: Rc<TensorFile>,
    read: Rc<RefCell<HashSet<String>>>,
    prefix: String,
}

impl Weights {
    /// All the tensors of a file.
    pub(crate) fn open(rt: &Runtime, path: &Path) -> Result<Self> {
        Ok(Self::of(rt, TensorFile::open(path)?))
    }

    /// The same, mapped into memory so that they are held once, and the metadata of a GGUF file.
    #[allow(unsafe_code)]
    pub fn map(rt: &Runtime, path: &Path) -> Result<(Self, Option<Settings>)> {
        // SAFETY: the manual asks that a model's files are left alone while a program runs.
        let mut file = unsafe { TensorFile::map(path) }?;
        let metadata = file.take_properties().map(|it| Settings::of_gguf(path, it));
        Ok((Self::of(rt, file), metadata))
    }

    fn of(rt: &Runtime, file: TensorFile) -> Self {
        Self { rt: rt.clone(), file: Rc::new(file), read: Rc::default(), prefix: String::new() }
    }

    /// Those of one module.
    #[must_use]
    pub fn at(&self, module: impl Display) -> Self {
        Self { prefix: format!("{}{module}.", self.prefix), ..self.clone() }
    }

    /// Those of one module, if there are any.
    pub fn find(&self, module: impl Display) -> Option<Self> {
        Some(self.at(module)).filter(|it| it.names().next().is_some())
    }

    /// Those of the modules named 0, 1, 2 and so on: `count` of them, or else all that there are.
    pub fn numbered(self, count: Option<usize>) -> impl Iterator<Item = Self> {
        (0..).map_while(move |n| match count {
            Some(count) => (n < count).then(|| self.at(n)),
            None => self.find(n),
        })
    }

    /// Whether there is a tensor of this name.
    pub fn has(&self, name: &str) -> bool {
        self.names().any(|it| it[self.prefix.len()..] == *name)
    }

    /// One tensor, as float32. It is frozen, so that a kernel packs it only once.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        let tensor = self.stored(name)?;
        let is_wide = tensor.dtype() == DType::F32 && tensor.format().is_none();
        if is_wide { Ok(tensor) } else { tensor.astype(DType::F32)?.freeze() }
    }

    /// The same, but one that is quantised or has half precision stays so.
    pub fn stored(&self, name: &str) -> Result<Tensor> {
        let name = format!("{}{name}", self.prefix);
        let tensor = self.file.load(&self.rt, &name)?;
        if !tensor.dtype().is_float() {
            let message =
                format!("{name} is {}; quantised weights must come from GGUF", tensor.dtype());
            return Err(Error::new(ErrorKind::DType, message));
        }
        self.read.borrow_mut().insert(name);
        if tensor.dtype() == DType::F64 { tensor.astype(DType::F32)? } else { tensor }.freeze()
    }

    /// Refuses a tensor that was never read, since it belongs to a layer that would be left out.
    /// Those whose names end in one of `unused` play no part in the answer.
    pub fn check_all_read(&self, unused: &[&str]) -> Result<()> {
        let read = self.read.borrow();
        let mut unread = self.names().filter(|name| !read.contains(*name));
        match unread.find(|name| !unused.iter().any(|end| name.ends_with(end))) {
            Some(name) => {
                let message = format!("the weights have {name}, a layer that this program lacks");
                Err(Error::new(ErrorKind::Unsupported, message))
            }
            None => Ok(()),
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.file.names().filter(|name| name.starts_with(&self.prefix))
    }
}
