//! The form of the requests, and one caller's connection.

use std::io::{self, Write};
use std::net::Ipv4Addr;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use h2::client::SendRequest;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::message;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    Json,
    /// JSON over HTTP/2
    Http2,
    Twirp,
    Connect,
    Grpc,
}

#[derive(clap::Args)]
pub struct Form {
    #[arg(long, default_value = "/v1/decide")]
    path: String,
    #[arg(long, default_value = "json")]
    protocol: Protocol,
    /// NAME:VALUE; repeatable
    #[arg(long = "header")]
    headers: Vec<String>,
    /// Compress each body; not for gRPC
    #[arg(long)]
    gzip: bool,
}

pub enum Request {
    Http1(Vec<u8>),
    Http2(Box<http::Request<()>>, Bytes),
}

impl Form {
    pub fn is_binary(&self) -> bool {
        !matches!(self.protocol, Protocol::Json | Protocol::Http2)
    }

    fn is_http2(&self) -> bool {
        matches!(self.protocol, Protocol::Http2 | Protocol::Grpc)
    }

    pub fn request(&self, body: &[u8], id: Option<usize>) -> io::Result<Request> {
        let (id, mut body) = (id.map(|id| id.to_string()), body.to_vec());
        let media_type = match self.protocol {
            Protocol::Json | Protocol::Http2 => "application/json",
            Protocol::Twirp => "application/protobuf",
            Protocol::Connect => "application/proto",
            Protocol::Grpc => "application/grpc",
        };
        let mut headers =
            vec![("user-agent", "rig"), ("accept", media_type), ("content-type", media_type)];
        headers.extend(self.headers.iter().filter_map(|header| header.split_once(':')));
        headers.extend(id.as_deref().map(|id| ("x-id", id)));
        if self.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&body)?;
            body = encoder.finish()?;
            headers.push(("content-encoding", "gzip"));
        }
        if self.protocol == Protocol::Grpc {
            body.splice(..0, [0].into_iter().chain((body.len() as u32).to_be_bytes()));
            headers.push(("te", "trailers"));
        }
        if self.is_http2() {
            let head = http::Request::post(format!("http://decision{}", self.path));
            let head =
                headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
            return Ok(Request::Http2(
                head.body(()).map_err(io::Error::other)?.into(),
                body.into(),
            ));
        }
        let mut request = format!("POST {} HTTP/1.1\r\nhost: decision\r\n", self.path);
        headers.iter().for_each(|(name, value)| request.extend([name, ": ", value, "\r\n"]));
        request += &format!("content-length: {}\r\n\r\n", body.len());
        Ok(Request::Http1([request.as_bytes(), &body].concat()))
    }

    pub async fn connect(&self, port: u16) -> io::Result<Connection> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        if !self.is_http2() {
            return Ok(Connection::Http1(stream, Vec::new()));
        }
        let (sender, connection) = h2::client::handshake(stream).await.map_err(io::Error::other)?;
        tokio::task::spawn_local(connection);
        Ok(Connection::Http2(sender))
    }
}

pub enum Connection {
    Http1(TcpStream, Vec<u8>),
    Http2(SendRequest<Bytes>),
}

pub struct Answer {
    pub is_ok: bool,
    pub closes: bool,
}

impl Connection {
    /// A caller that `leaves` takes the answer for granted.
    pub async fn call(&mut self, request: &Request, leaves: bool) -> io::Result<Answer> {
        match (self, request) {
            (Self::Http1(stream, buffer), Request::Http1(request)) => {
                stream.write_all(request).await?;
                if leaves {
                    return Ok(Answer { is_ok: true, closes: true });
                }
                let response = message::read(stream, buffer).await?;
                let is_ok = response.first_line.starts_with(b"HTTP/1.1 200");
                Ok(Answer { is_ok, closes: response.closes })
            }
            (Self::Http2(sender), Request::Http2(head, body)) => {
                let is_ok = call_http2(sender, (**head).clone(), body.clone()).await;
                Ok(Answer { is_ok: is_ok.map_err(io::Error::other)?, closes: false })
            }
            _ => unreachable!("one form makes both"),
        }
    }
}

async fn call_http2(
    sender: &mut SendRequest<Bytes>,
    head: http::Request<()>,
    body: Bytes,
) -> Result<bool, h2::Error> {
    let is_grpc = head.headers().contains_key("te");
    std::future::poll_fn(|cx| sender.poll_ready(cx)).await?;
    let (response, mut stream) = sender.send_request(head, false)?;
    stream.send_data(body, true)?;
    let (head, mut body) = response.await?.into_parts();
    message::read_http2(&mut body).await?;
    let succeeded = body.trailers().await?.is_some_and(|trailers| trailers["grpc-status"] == "0");
    Ok(head.status == 200 && succeeded == is_grpc)
}
