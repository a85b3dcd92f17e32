//! Opens a connection to the service, over TCP or a Unix socket.

use std::io;
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use crate::config::{Address, Config};
use crate::net::socket::Socket;
use crate::proxy::failure::Failure;
use crate::telemetry::Fault;

pub type Stream = Either<TcpStream, UnixStream>;

pub async fn dial(config: &Config) -> Result<Socket<Stream>, Failure> {
    let settings = &config.file.upstream;
    let opened =
        tokio::time::timeout(settings.connect_timeout.0, open(&config.upstream.target.address));
    match opened.await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
        Ok(stream) => Ok(Socket::new(stream, settings.timeout.0)),
        Err(error) => {
            let cause = format!("cannot connect to {}: {error}", config.upstream.url);
            Err(Failure::upstream(Fault::Connect, cause))
        }
    }
}

async fn open(address: &Address) -> io::Result<Stream> {
    match address {
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            Ok(Either::Left(stream))
        }
        Address::Unix(path) => loop {
            match UnixStream::connect(path).await {
                // The backlog is full. TCP would try again by itself.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                connected => return connected.map(Either::Right),
            }
        },
    }
}

/// Whether an idle stream is neither closed nor has bytes that nobody asked for. This costs no
/// system call unless the reactor has seen something happen on it.
pub fn is_quiet(stream: &Stream) -> bool {
    let read = match stream {
        Either::Left(stream) => stream.try_read(&mut [0]),
        Either::Right(stream) => stream.try_read(&mut [0]),
    };
    read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
