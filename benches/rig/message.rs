//! Reads requests and responses alike.

use std::io;

use httparse::{EMPTY_HEADER, Status};
use tokio::io::{AsyncRead, AsyncReadExt};

pub struct Message<'b> {
    pub first_line: &'b [u8],
    pub body: &'b [u8],
    pub closes: bool,
    /// It has a `sordino-policy` header.
    pub classified: bool,
    /// Its `x-id` header.
    pub id: Option<usize>,
}

/// Reads one message into `buffer`. The peer must not send the next before it has its answer.
pub async fn read<'b>(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &'b mut Vec<u8>,
) -> io::Result<Message<'b>> {
    buffer.clear();
    let mut head = None;
    loop {
        let length = head.as_ref().map_or(0, |head: &Head| head.body_start + head.length);
        buffer.reserve(length.saturating_sub(buffer.len()).max(2048));
        if stream.read_buf(buffer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if head.is_none() {
            head = Head::parse(buffer).map_err(io::Error::other)?;
        }
        if let Some(Head { line_end, body_start, length, closes, classified, id }) = head
            && buffer.len() >= body_start + length
        {
            let (first_line, body) = (&buffer[..line_end], &buffer[body_start..]);
            return Ok(Message { first_line, body, closes, classified, id });
        }
    }
}

/// Reads an HTTP/2 body, and gives its window back.
pub async fn read_http2(body: &mut h2::RecvStream) -> Result<Vec<u8>, h2::Error> {
    let mut whole = Vec::new();
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        whole.extend_from_slice(&data);
    }
    Ok(whole)
}

#[derive(Clone, Copy)]
struct Head {
    line_end: usize,
    body_start: usize,
    length: usize,
    closes: bool,
    classified: bool,
    id: Option<usize>,
}

impl Head {
    fn parse(bytes: &[u8]) -> Result<Option<Self>, httparse::Error> {
        let Some(line_end) = memchr::memchr(b'\n', bytes).map(|at| at + 1) else { return Ok(None) };
        let mut room = [EMPTY_HEADER; 48];
        let Status::Complete((size, headers)) =
            httparse::parse_headers(&bytes[line_end..], &mut room)?
        else {
            return Ok(None);
        };
        let header = |name: &str| {
            headers.iter().find(|h| h.name.eq_ignore_ascii_case(name)).map(|h| h.value)
        };
        let number = |name: &str| str::from_utf8(header(name)?).ok()?.parse().ok();
        Ok(Some(Self {
            line_end,
            body_start: line_end + size,
            length: number("content-length").unwrap_or(0),
            closes: header("connection").is_some_and(|value| value.eq_ignore_ascii_case(b"close")),
            classified: header("sordino-policy").is_some_and(|value| !value.is_empty()),
            id: number("x-id"),
        }))
    }
}
