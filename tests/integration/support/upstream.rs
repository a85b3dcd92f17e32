//! A service that records what it gets and answers as a test tells it to.

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::{Message, Wire, eventually};

pub const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// How sordino asks whether the service speaks HTTP/2.
const QUESTION: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// An address that refuses connections, and that no other test is given while the socket lives.
pub fn unused_address() -> (SocketAddr, socket2::Socket) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    (socket.local_addr().unwrap().as_socket().unwrap(), socket)
}

#[derive(Default)]
struct State {
    received: Mutex<Vec<Message>>,
    accepted: AtomicUsize,
    open: AtomicUsize,
    probes: AtomicUsize,
    questions: AtomicUsize,
    stopped: AtomicBool,
    streams: Mutex<HashMap<usize, TcpStream>>,
}

pub struct Upstream {
    pub address: SocketAddr,
    state: Arc<State>,
}

impl Upstream {
    /// Answers every request with 200.
    pub fn start() -> Self {
        Self::at("127.0.0.1:0".parse().unwrap())
    }

    pub fn at(address: SocketAddr) -> Self {
        Self::recording(address, |_, wire| {
            wire.send(OK);
        })
    }

    /// Closes the connection in place of an answer.
    pub fn hanging_up() -> Self {
        Self::answering(|_, wire| wire.stream().shutdown(Shutdown::Both).unwrap())
    }

    /// `answer` is called for each whole request.
    pub fn answering(answer: impl Fn(&Message, &mut Wire) + Send + Sync + 'static) -> Self {
        Self::recording("127.0.0.1:0".parse().unwrap(), answer)
    }

    /// `serve` is called for each connection, and nothing is recorded.
    pub fn raw(serve: impl Fn(Wire) + Send + Sync + 'static) -> Self {
        Self::listen("127.0.0.1:0".parse().unwrap(), move |wire, _| serve(wire))
    }

    fn recording(
        address: SocketAddr,
        answer: impl Fn(&Message, &mut Wire) + Send + Sync + 'static,
    ) -> Self {
        Self::listen(address, move |mut wire, state| {
            while let Some(mut request) = wire.head() {
                wire.read_body(&mut request, false);
                state.received.lock().push(request.clone());
                if request.complete {
                    answer(&request, &mut wire);
                }
            }
        })
    }

    fn listen(address: SocketAddr, serve: impl Fn(Wire, &State) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let upstream = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let (state, serve) = (upstream.state.clone(), Arc::new(serve));
        std::thread::spawn(move || {
            let streams = listener.incoming().take_while(|_| !state.stopped.load(SeqCst));
            for (number, stream) in streams.enumerate() {
                let (state, serve) = (state.clone(), serve.clone());
                let stream = stream.unwrap();
                state.streams.lock().insert(number, stream.try_clone().unwrap());
                std::thread::spawn(move || {
                    // sordino's probe sends nothing, and is not counted.
                    let mut first = [0; QUESTION.len() + 1];
                    let length = stream.peek(&mut first).unwrap_or(0);
                    if first[..length] == *QUESTION {
                        state.questions.fetch_add(1, SeqCst);
                        Wire::over(stream).respond(400, "");
                    } else if length > 0 {
                        state.accepted.fetch_add(1, SeqCst);
                        state.open.fetch_add(1, SeqCst);
                        serve(Wire::over(stream), &state);
                        state.open.fetch_sub(1, SeqCst);
                    } else {
                        state.probes.fetch_add(1, SeqCst);
                    }
                    state.streams.lock().remove(&number);
                });
            }
        });
        upstream
    }

    /// What has arrived since the last call.
    pub fn take(&self) -> Vec<Message> {
        std::mem::take(&mut self.state.received.lock())
    }

    /// The one request that has arrived, or is about to.
    #[track_caller]
    pub fn one(&self) -> Message {
        let mut received =
            eventually("a request arrives", || Some(self.take()).filter(|r| !r.is_empty()));
        assert_eq!(received.len(), 1, "{received:?}");
        received.remove(0)
    }

    /// Closes the port and then every connection, as the end of a process does.
    pub fn die(self) {
        let (address, state) = (self.address, self.state.clone());
        drop(self);
        super::until("the port closes", || TcpStream::connect(address).is_err());
        state.streams.lock().values().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    pub fn accepted(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }

    /// Connections that were closed with nothing sent.
    pub fn probes(&self) -> usize {
        self.state.probes.load(SeqCst)
    }

    /// How often it was asked whether it speaks HTTP/2.
    pub fn questions(&self) -> usize {
        self.state.questions.load(SeqCst)
    }

    pub fn open(&self) -> usize {
        self.state.open.load(SeqCst)
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}
