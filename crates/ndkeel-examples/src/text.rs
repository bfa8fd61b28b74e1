//! A text file as a stream of lines, in memory that grows with neither the file nor its lines.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs::{DecoderResult, UTF_8};

const BUFFER: usize = 1 << 16;

/// Reads UTF-8, or UTF-16 with a byte-order mark. `visit` gets each line in one or more pieces, and
/// is told which piece is the line's last. A line ends in LF, CRLF or CR, or with the file.
pub fn read_lines(path: &Path, mut visit: impl FnMut(&str, bool) -> Result<()>) -> Result<()> {
    let name = || path.display().to_string();
    let not_text = |line: u64| {
        anyhow!("{}: line {line} is not UTF-8 text; unpack the file, or save it as UTF-8", name())
    };
    let mut file = BufReader::with_capacity(BUFFER, File::open(path).with_context(name)?);
    let (mut decoder, mut text) = (UTF_8.new_decoder(), String::with_capacity(BUFFER));
    let (mut line, mut begun, mut after_return) = (1, false, false);
    loop {
        let bytes = file.fill_buf().with_context(name)?;
        let last = bytes.is_empty();
        text.clear();
        let (outcome, read) = decoder.decode_to_string_without_replacement(bytes, &mut text, last);
        file.consume(read);

        let mut start = 0;
        for end in memchr::memchr3_iter(b'\n', b'\r', 0, text.as_bytes()) {
            match text.as_bytes()[end] {
                0 => return Err(not_text(line)),
                b'\n' if after_return && end == start => after_return = false,
                ending => {
                    visit(&text[start..end], true)?;
                    (line, begun, after_return) = (line + 1, false, ending == b'\r');
                }
            }
            start = end + 1;
        }
        if let DecoderResult::Malformed(..) = outcome {
            return Err(not_text(line));
        }
        if start < text.len() {
            visit(&text[start..], false)?;
            (begun, after_return) = (true, false);
        }
        if last {
            return if begun { visit("", true) } else { Ok(()) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(bytes: &[u8]) -> Result<Vec<String>> {
        let (file, mut lines) = (tempfile::NamedTempFile::new()?, vec![String::new()]);
        std::fs::write(&file, bytes)?;
        read_lines(file.path(), |piece, ends| {
            lines.last_mut().unwrap().push_str(piece);
            lines.extend(ends.then(String::new));
            Ok(())
        })?;
        assert_eq!(lines.pop().unwrap(), "");
        Ok(lines)
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_encoding_and_ending_gives_the_same_lines_wherever_a_buffer_ends() {
        for len in (BUFFER / 2 - 8..BUFFER / 2).chain(BUFFER - 12..BUFFER) {
            let want = [&"x".repeat(len), "𝄞é\u{fffd}", "", "", "end"];
            for (ending, tail) in [("\n", ""), ("\r\n", "\r\n"), ("\r", "\r")] {
                let text = format!("\u{feff}{}{tail}", want.join(ending));
                let wide = [u16::to_le_bytes, u16::to_be_bytes].map(|order| utf16(&text, order));
                for bytes in [text.as_bytes(), &text.as_bytes()[3..], &wide[0], &wide[1]] {
                    assert!(lines(bytes).unwrap() == want, "{len} {ending:?}");
                }
            }
        }
        assert!(lines(b"").unwrap().is_empty() && lines(b"\xff\xfe").unwrap().is_empty());
    }

    #[test]
    fn what_is_not_text_names_its_line() {
        let marked = utf16("\u{feff}a\r\nb\r\n", u16::to_le_bytes);
        for (bytes, line) in [
            (b"a\rb\r\ncaf\xe9\n".to_vec(), 3),
            (b"a\n\xe2\x82".to_vec(), 2),
            (b"\x1f\x8b\x08".to_vec(), 1),
            (b"\xff\xfe\0\0a\0\0\0".to_vec(), 1),
            (marked[2..].to_vec(), 1),
            ([&marked[..], b"\x00\xd8a\x00"].concat(), 3),
            ([&marked[..], b"a"].concat(), 3),
        ] {
            let message = lines(&bytes).unwrap_err().to_string();
            assert!(message.contains(&format!(": line {line} is not UTF-8")), "{message}");
        }
    }
}
