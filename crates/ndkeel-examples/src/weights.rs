//! A checkpoint's tensors by name.

use std::cell::RefCell;
use std::collections::HashSet;
use std::{fmt::Display, path::Path, rc::Rc};

use ndkeel::{DType, Error, ErrorKind, Result, Runtime, Tensor};
use ndkeel_io::TensorFile;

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
        let file = Rc::new(TensorFile::open(path)?);
        Ok(Self { rt: rt.clone(), file, read: Rc::default(), prefix: String::new() })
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
        let name = format!("{}{name}", self.prefix);
        let tensor = self.file.load(&self.rt, &name)?;
        if !tensor.dtype().is_float() {
            let message =
                format!("{name} is {}; quantised weights are not supported", tensor.dtype());
            return Err(Error::new(ErrorKind::DType, message));
        }
        self.read.borrow_mut().insert(name);
        if tensor.dtype() == DType::F32 { tensor } else { tensor.astype(DType::F32)? }.freeze()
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
