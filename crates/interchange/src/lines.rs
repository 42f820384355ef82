//! Splits bytes into lines of text, whatever their encoding and line ending.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use crate::Problem;

/// The longest line, in bytes of UTF-8: room for a 16 MiB value and its key with every byte
/// written as a six-character JSON escape.
pub const MAX_LINE_LEN: usize = 97 << 20;

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

impl Encoding {
    /// Both formats begin with ASCII, so zero bytes reveal UTF-16 that has no byte-order mark.
    fn detect(head: &[u8]) -> Result<Self, Problem> {
        let unknown = |looks_like| Err(Problem::UnknownFormat { looks_like });
        match head {
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | b"PK\x03\x04" | b"\xfd7zX" => {
                unknown("this is a compressed file, which must be unpacked first")
            }
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => Err(Problem::Encoding("UTF-8 or UTF-16")),
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => Ok(Self::Utf16(u16::from_le_bytes)),
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => Ok(Self::Utf16(u16::from_be_bytes)),
            _ => Ok(Self::Utf8),
        }
    }
}

/// Lines that end in LF, CRLF, CR or the end of the input.
pub(crate) struct Lines<R> {
    /// The bytes that were read to detect the encoding, then the rest.
    source: BufReader<Chain<Cursor<Vec<u8>>, R>>,
    encoding: Option<Encoding>,
    after_cr: bool,
    line: Vec<u8>,
    number: u64,
}

impl<R: Read> Lines<R> {
    pub(crate) fn new(source: R) -> Self {
        let source = BufReader::with_capacity(64 << 10, Cursor::default().chain(source));
        Self { source, encoding: None, after_cr: false, line: Vec::new(), number: 0 }
    }

    /// The number of the line read last, counted from 1.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }

    pub(crate) fn next(&mut self) -> Result<Option<&str>, Problem> {
        self.number += 1;
        self.line.clear();
        let mut ending = self.read_to_ending()?;
        if self.after_cr && self.line.is_empty() && ending == Some(b'\n') {
            ending = self.read_to_ending()?;
        }
        self.after_cr = ending == Some(b'\r');
        if ending.is_none() && self.line.is_empty() {
            return Ok(None);
        }
        let text = str::from_utf8(&self.line).map_err(|_| Problem::Encoding("UTF-8"))?;
        // Joining files leaves byte-order marks at the start of later lines too.
        Ok(Some(text.trim_start_matches('\u{feff}')))
    }

    /// Appends to the line up to the next CR or LF, and returns which of them it was.
    fn read_to_ending(&mut self) -> Result<Option<u8>, Problem> {
        match self.encoding()? {
            Encoding::Utf8 => self.read_utf8(),
            Encoding::Utf16(unit) => self.read_utf16(unit),
        }
    }

    fn encoding(&mut self) -> Result<Encoding, Problem> {
        if let Some(encoding) = self.encoding {
            return Ok(encoding);
        }
        let (head, rest) = self.source.get_mut().get_mut();
        rest.take(4).read_to_end(head.get_mut())?;
        Ok(*self.encoding.insert(Encoding::detect(head.get_ref())?))
    }

    fn read_utf8(&mut self) -> Result<Option<u8>, Problem> {
        while !at_end(&mut self.source)? {
            let buffer = self.source.buffer();
            let length = memchr::memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            let (text, rest) = buffer.split_at(length);
            let ending = rest.first().copied();
            append(&mut self.line, text)?;
            self.source.consume(length + usize::from(ending.is_some()));
            if ending.is_some() {
                return Ok(ending);
            }
        }
        Ok(None)
    }

    fn read_utf16(&mut self, unit: fn([u8; 2]) -> u16) -> Result<Option<u8>, Problem> {
        while !at_end(&mut self.source)? {
            let first = self.read_pair().map(unit)?;
            let character = match char::from_u32(first.into()) {
                Some(character) => character,
                None => char::decode_utf16([first, self.read_pair().map(unit)?])
                    .next()
                    .and_then(Result::ok)
                    .ok_or(Problem::Encoding("UTF-16"))?,
            };
            match character {
                '\n' => return Ok(Some(b'\n')),
                '\r' => return Ok(Some(b'\r')),
                _ => append(&mut self.line, character.encode_utf8(&mut [0; 4]).as_bytes())?,
            }
        }
        Ok(None)
    }

    fn read_pair(&mut self) -> Result<[u8; 2], Problem> {
        let mut pair = [0; 2];
        match self.source.read_exact(&mut pair) {
            Ok(()) => Ok(pair),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(Problem::Encoding("UTF-16"))
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Fills the buffer, and tells whether it stayed empty.
fn at_end(source: &mut impl BufRead) -> io::Result<bool> {
    loop {
        match source.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(<[u8]>::is_empty),
        }
    }
}

fn append(line: &mut Vec<u8>, text: &[u8]) -> Result<(), Problem> {
    if line.len() + text.len() > MAX_LINE_LEN {
        return Err(Problem::TooLong);
    }
    line.extend_from_slice(text);
    Ok(())
}
