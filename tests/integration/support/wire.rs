//! HTTP/1 as bytes, parsed without hyper, so that a test sees what is really on the wire.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::{PATH, PATIENCE};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Message {
    pub first_line: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
    /// The body ended as its framing says that it should.
    pub complete: bool,
}

impl Message {
    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn target(&self) -> &str {
        self.first_line.split(' ').nth(1).unwrap()
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        self.headers
            .iter()
            .filter(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
            .collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub fn own_headers(&self) -> Vec<&str> {
        self.headers
            .iter()
            .map(|(name, _)| name.as_str())
            .filter(|name| name.starts_with("sordino"))
            .collect()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// A decision request. Each of `headers` ends with CRLF.
pub fn post(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    post_to(PATH, headers, body)
}

pub fn post_to(target: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let head = format!(
        "POST {target} HTTP/1.1\r\nhost: test\r\n{headers}content-length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes.as_ref(), Default::default())
        .read_to_end(&mut packed)
        .unwrap();
    packed
}

pub fn gunzip(bytes: &[u8]) -> String {
    std::io::read_to_string(flate2::read::GzDecoder::new(bytes)).unwrap()
}

/// Either end of a connection.
pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub fn to(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    /// From another address on loopback than localhost's.
    pub fn from(source: [u8; 4], address: SocketAddr) -> Self {
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
        socket.connect(&address.into()).unwrap();
        Self::over(socket.into())
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// A peer that has gone shows in what is read next, so a failed write is no error.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let _ = self.stream().write_all(bytes.as_ref());
        self
    }

    /// Sends a whole response.
    pub fn respond(&mut self, status: u16, body: &str) {
        self.send(format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    }

    #[track_caller]
    pub fn call(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(request).response()
    }

    #[track_caller]
    pub fn response(&mut self) -> Message {
        let mut message = self.head().expect("a response");
        match message.status() {
            100..200 | 204 | 304 => message.complete = true,
            _ => self.read_body(&mut message, true),
        }
        message
    }

    pub fn head(&mut self) -> Option<Message> {
        let first_line = self.line()?;
        Some(Message { first_line, headers: self.fields()?, ..Message::default() })
    }

    /// Waits for the peer to close, and gives what came first.
    #[track_caller]
    pub fn until_closed(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        rest
    }

    /// Whether the peer has neither closed nor sent anything.
    pub fn is_quiet(&self) -> bool {
        self.stream().set_nonblocking(true).unwrap();
        let peeked = self.stream().peek(&mut [0]);
        self.stream().set_nonblocking(false).unwrap();
        peeked.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }

    pub fn exactly(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn read_body(&mut self, message: &mut Message, is_response: bool) {
        message.complete = if message.header("transfer-encoding").is_some() {
            self.read_chunks(message).is_some()
        } else if let Some(length) = message.header("content-length") {
            self.append(length.parse().unwrap(), &mut message.body).is_some()
        } else {
            !is_response || self.0.read_to_end(&mut message.body).is_ok()
        };
    }

    fn read_chunks(&mut self, message: &mut Message) -> Option<()> {
        while let length @ 1.. = usize::from_str_radix(self.line()?.split(';').next()?, 16).ok()? {
            self.append(length, &mut message.body)?;
            self.line()?;
        }
        message.trailers = self.fields()?;
        Some(())
    }

    fn append(&mut self, length: usize, body: &mut Vec<u8>) -> Option<()> {
        (self.0.by_ref().take(length as u64).read_to_end(body).ok()? == length).then_some(())
    }

    pub fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).ok()?;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\r\n")?).into_owned())
    }

    fn fields(&mut self) -> Option<Vec<(String, String)>> {
        let mut fields = Vec::new();
        while let Some((name, value)) = self.line()?.split_once(':') {
            fields.push((name.to_lowercase(), value.trim().to_owned()));
        }
        Some(fields)
    }
}
