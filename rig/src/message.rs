//! Reads HTTP/1.1 messages, for the client and the upstream alike.

use std::io::{self, BufRead, Read};

#[derive(Clone, Debug, Default)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn all(&self, name: &str) -> Vec<&str> {
        let named = self.0.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub(super) fn render(&self) -> String {
        self.0.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect()
    }
}

/// The start line and the headers.
pub(super) fn read_head(stream: &mut impl BufRead) -> io::Result<(String, Headers)> {
    let start = read_line(stream)?;
    let mut headers = Headers::default();
    while let Some((name, value)) = read_line(stream)?.split_once(':') {
        headers.0.push((name.into(), value.trim().into()));
    }
    Ok((start, headers))
}

/// `None` if the headers give the body no length.
pub(super) fn read_body(
    stream: &mut impl BufRead,
    headers: &Headers,
) -> io::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    if headers.get("transfer-encoding").is_some() {
        loop {
            let length = u64::from_str_radix(&read_line(stream)?, 16).map_err(io::Error::other)?;
            read_exactly(stream, length, &mut body)?;
            read_line(stream)?;
            if length == 0 {
                return Ok(Some(body));
            }
        }
    }
    let Some(length) = headers.get("content-length") else { return Ok(None) };
    read_exactly(stream, length.parse().map_err(io::Error::other)?, &mut body)?;
    Ok(Some(body))
}

fn read_exactly(stream: &mut impl Read, length: u64, into: &mut Vec<u8>) -> io::Result<()> {
    match stream.take(length).read_to_end(into)? as u64 {
        read if read == length => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line)?;
    let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(line).into())
}
