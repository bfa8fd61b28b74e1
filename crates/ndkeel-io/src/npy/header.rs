//! The Python dictionary in a header: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.

use ndkeel_core::{Error, Result, ensure, error};

use super::descr;
use crate::TensorInfo;

pub(super) fn parse(text: &str) -> Result<TensorInfo> {
    let mut text = Text(text);
    let (mut dtype, mut fortran_order, mut shape) = (None, None, None);
    text.sequence("{", "}", |text| {
        let key = text.string()?;
        text.expect(":")?;
        match key {
            "descr" => {
                ensure!(!text.eat("["), DType, "a structured dtype (records) is not supported");
                dtype = Some(descr::parse(text.string()?)?);
            }
            "fortran_order" => fortran_order = Some(text.boolean()?),
            "shape" => shape = Some(text.sequence("(", ")", Text::extent)?),
            _ => return Err(error!(Format, "the header has the unknown key {key:.40?}")),
        }
        Ok(())
    })?;
    ensure!(text.0.trim().is_empty(), Format, "the header goes on after its dictionary");

    let missing = |key| error!(Format, "the header has no '{key}'");
    let (dtype, big_endian) = dtype.ok_or_else(|| missing("descr"))?;
    let mut info = TensorInfo::new(dtype, &shape.ok_or_else(|| missing("shape"))?)?;
    info.fortran_order = fortran_order.ok_or_else(|| missing("fortran_order"))?;
    info.big_endian = big_endian;
    Ok(info)
}

/// What is left to parse.
struct Text<'a>(&'a str);

impl<'a> Text<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.wanted(&format!("'{token}'"))) }
    }

    fn wanted(&self, what: &str) -> Error {
        let place: String = self.0.trim_end().chars().take(20).collect();
        error!(Format, "the header is malformed: expected {what} at {place:?}")
    }

    /// Items between brackets, with commas between them and perhaps after the last.
    fn sequence<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn string(&mut self) -> Result<&'a str> {
        // Python 2 marks Unicode strings.
        self.eat("u");
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote));
        let parts = quote.and_then(|quote| self.0.split_once(quote));
        let (string, rest) = parts.ok_or_else(|| self.wanted("a string"))?;
        self.0 = rest;
        Ok(string)
    }

    fn boolean(&mut self) -> Result<bool> {
        let word = ["True", "False"].into_iter().find(|word| self.eat(word));
        word.map(|word| word == "True").ok_or_else(|| self.wanted("True or False"))
    }

    fn extent(&mut self) -> Result<usize> {
        let rest = self.0.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &self.0[..self.0.len() - rest.len()];
        let extent = digits.parse().map_err(|_| self.wanted("an extent from 0 to 2^64"))?;
        // Python 2 marks long integers.
        self.0 = rest.strip_prefix('L').unwrap_or(rest);
        Ok(extent)
    }
}
