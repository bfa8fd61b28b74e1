//! The lines of a text file, however it was saved.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow, ensure};

/// Reads UTF-8, or UTF-16 with a byte-order mark. A line ends in LF, CRLF or CR.
pub(crate) fn read(path: &Path) -> Result<Vec<String>> {
    let text = fs::read(path).map_err(Into::into).and_then(decode);
    let text = text.with_context(|| path.display().to_string())?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok(text.split_terminator(['\n', '\r']).map(String::from).collect())
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            anyhow!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    ensure!(!text.contains('\0'), "it has zero bytes, so it is binary or not UTF-8");
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    ensure!(rest.is_empty(), "it ends in the middle of a UTF-16 character");
    let characters = char::decode_utf16(pairs.iter().copied().map(unit));
    characters.collect::<Result<_, _>>().context("it is not valid UTF-16")
}
