//! Frames PMI commands, which are lists of `key=value` fields that start with `cmd`.
//!
//! PMI-1 sends a line, with blanks between fields. PMI-2 sends a length in six characters, then fields that
//! each end in a semicolon, doubling any semicolon in a value. A PMI-2 client opens with a PMI-1 line, so the
//! first byte of each command decides which it is.

/// The longest command, as in MPICH's PMI-2 client.
pub const MAX_COMMAND: usize = 64 << 10;
const LENGTH_WIDTH: usize = 6;
/// In PMI-1 these come last and may hold blanks.
const REST_OF_LINE: [&[u8]; 3] = [b"value=", b"port=", b"message="];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub version: Version,
    pub name: String,
    fields: Vec<(String, Vec<u8>)>,
}

impl Command {
    pub fn new(version: Version, name: impl Into<String>) -> Command {
        Command { version, name: name.into(), fields: Vec::new() }
    }

    pub fn with(mut self, key: &str, value: impl AsRef<[u8]>) -> Command {
        self.fields.push((key.to_owned(), value.as_ref().to_vec()));
        self
    }

    pub fn field(&self, key: &str) -> Option<&[u8]> {
        self.fields.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_slice())
    }

    /// The first command in `input` and its length, or `None` until all of it has come.
    pub fn parse(input: &[u8]) -> Result<Option<(Command, usize)>, &'static str> {
        let parsed = match input.first() {
            None => None,
            Some(b' ' | b'0'..=b'9') => parse_counted(input)?,
            Some(_) if input.starts_with(b"mcmd=") => parse_lines(input)?,
            Some(_) => parse_line(input)?,
        };
        match parsed.as_ref().map_or(input.len(), |(_, length)| *length) {
            length if length > LENGTH_WIDTH + MAX_COMMAND => Err(TOO_LONG),
            _ => Ok(parsed),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = format!("cmd={}", self.name).into_bytes();
        for (key, value) in &self.fields {
            bytes.push(if self.version == Version::One { b' ' } else { b';' });
            bytes.extend(key.bytes().chain([b'=']));
            for &byte in value {
                match (self.version, byte) {
                    (Version::One, b'\n') => bytes.push(b' '),
                    (Version::Two, b';') => bytes.extend(b";;"),
                    _ => bytes.push(byte),
                }
            }
        }
        match self.version {
            Version::One => [&bytes[..], b"\n"].concat(),
            Version::Two => [format!("{:<LENGTH_WIDTH$}", bytes.len() + 1).as_bytes(), &bytes, b";"].concat(),
        }
    }

    fn from_fields(version: Version, fields: Vec<impl AsRef<[u8]>>) -> Result<Command, &'static str> {
        let mut pairs = fields.iter().map(|field| {
            let mut halves = field.as_ref().splitn(2, |&byte| byte == b'=');
            let key = String::from_utf8_lossy(halves.next().unwrap_or_default()).into_owned();
            (key, halves.next().unwrap_or_default().to_vec())
        });
        let (_, name) = pairs.next().filter(|(key, _)| key == "cmd" || key == "mcmd").ok_or("it has no cmd field")?;
        Ok(Command { version, name: String::from_utf8_lossy(&name).into_owned(), fields: pairs.collect() })
    }
}

const TOO_LONG: &str = "it is over 64 KiB";

fn parse_line(input: &[u8]) -> Result<Option<(Command, usize)>, &'static str> {
    let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
    let mut rest = input[..end].trim_ascii();
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let (field, after) = rest.split_at(line_field_length(rest));
        fields.push(field);
        rest = after.trim_ascii_start();
    }
    Ok(Some((Command::from_fields(Version::One, fields)?, end + 1)))
}

/// Newer MPICH puts a backslash before a blank. It stays in the value, for the rank that reads it to remove.
fn line_field_length(rest: &[u8]) -> usize {
    if REST_OF_LINE.iter().any(|key| rest.starts_with(key)) {
        return rest.len();
    }
    let mut length = 0;
    while length < rest.len() && rest[length] != b' ' {
        length += if rest[length] == b'\\' { 2 } else { 1 };
    }
    length.min(rest.len())
}

/// PMI-1's spawn has a field on each line, down to `endcmd`.
fn parse_lines(input: &[u8]) -> Result<Option<(Command, usize)>, &'static str> {
    const END: &[u8] = b"\nendcmd\n";
    let Some(end) = input.windows(END.len()).position(|window| window == END) else { return Ok(None) };
    let fields = input[..end].split(|&byte| byte == b'\n').collect();
    Ok(Some((Command::from_fields(Version::One, fields)?, end + END.len())))
}

fn parse_counted(input: &[u8]) -> Result<Option<(Command, usize)>, &'static str> {
    let Some((header, rest)) = input.split_at_checked(LENGTH_WIDTH) else { return Ok(None) };
    let length: usize = number(header).ok_or("its length is not a number")?;
    if length > MAX_COMMAND {
        return Err(TOO_LONG);
    }
    let Some(body) = rest.get(..length) else { return Ok(None) };
    let (mut fields, mut field) = (Vec::new(), Vec::new());
    let mut bytes = body.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if byte == b';' && bytes.next_if_eq(&b';').is_none() {
            fields.push(std::mem::take(&mut field));
        } else {
            field.push(byte);
        }
    }
    if !field.trim_ascii().is_empty() {
        fields.push(field);
    }
    Ok(Some((Command::from_fields(Version::Two, fields)?, LENGTH_WIDTH + length)))
}

pub fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}
