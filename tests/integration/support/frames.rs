//! An HTTP/2 service and a caller written in frames. A library's graceful shutdown takes care to refuse no
//! stream, and nginx's, for one, does not.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Upstream, Wire};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 200` in HPACK's static table.
const STATUS_200: u8 = 0x88;

/// Echoes `per_connection` bodies on each connection, and refuses the rest with a GOAWAY.
pub struct GoingAway {
    pub upstream: Upstream,
    pub processed: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl GoingAway {
    pub fn after(per_connection: u32) -> Self {
        let processed = Arc::<Mutex<Vec<_>>>::default();
        let (record, last_stream) = (processed.clone(), 2 * per_connection - 1);
        let upstream = Upstream::raw(move |mut wire| {
            wire.exactly(24);
            // Windows of 16 MiB, for each stream and for the connection.
            send(&mut wire, SETTINGS, 0, 0, &[0, 4, 1, 0, 0, 0]);
            send(&mut wire, WINDOW_UPDATE, 0, 0, &[1, 0, 0, 0]);
            let mut bodies = HashMap::<u32, Vec<u8>>::new();
            while let Some((kind, flags, stream, payload)) = read(&mut wire) {
                match kind {
                    SETTINGS if flags == 0 => send(&mut wire, SETTINGS, 1, 0, &[]),
                    HEADERS if stream == last_stream => {
                        let payload = [last_stream.to_be_bytes(), [0; 4]].concat();
                        send(&mut wire, GOAWAY, 0, 0, &payload);
                    }
                    DATA if stream <= last_stream => {
                        bodies.entry(stream).or_default().extend(payload);
                        if flags & END_STREAM != 0 {
                            let body = bodies.remove(&stream).unwrap();
                            record.lock().push(body.clone());
                            send(&mut wire, HEADERS, END_HEADERS, stream, &[STATUS_200]);
                            send(&mut wire, DATA, END_STREAM, stream, &body[..body.len().min(999)]);
                        }
                    }
                    _ => {}
                }
            }
        });
        Self { upstream, processed }
    }
}

/// A caller that does what no library would let it, or at a moment that none would choose.
pub struct RawCaller {
    wire: Wire,
    next_stream: u32,
}

impl RawCaller {
    /// Its connection's window is as large as can be, and each stream's is 64 KiB.
    pub fn connect(address: std::net::SocketAddr) -> Self {
        let mut wire = Wire::to(address);
        wire.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        send(&mut wire, SETTINGS, 0, 0, &[]);
        send(&mut wire, WINDOW_UPDATE, 0, 0, &[0x7f, 0, 0, 0]);
        while read(&mut wire).unwrap().0 != SETTINGS {}
        send(&mut wire, SETTINGS, 1, 0, &[]);
        Self { wire, next_stream: 1 }
    }

    /// Begins a gRPC call that has no message, and gives its stream.
    pub fn start(&mut self, authority: &str, path: &str) -> u32 {
        // Literals whose names are in HPACK's static table, behind POST and http.
        let literal =
            |name: &[u8], value: &str| [name, &[value.len() as u8], value.as_bytes()].concat();
        let fields = [
            literal(b"\x04", path),
            literal(b"\x01", authority),
            literal(b"\x0f\x10", "application/grpc"),
        ];
        let stream = self.next_stream;
        self.next_stream += 2;
        send(
            &mut self.wire,
            HEADERS,
            END_HEADERS | END_STREAM,
            stream,
            &[&b"\x83\x86"[..], &fields.concat()].concat(),
        );
        stream
    }

    /// Takes over the reading, for another thread.
    pub fn split_off_reader(&mut self) -> Self {
        let writer = Wire::over(self.wire.stream().try_clone().unwrap());
        Self { wire: std::mem::replace(&mut self.wire, writer), next_stream: 0 }
    }

    pub fn cancel(&mut self, stream: u32) {
        send(&mut self.wire, RST_STREAM, 0, stream, &[0, 0, 0, 8]);
    }

    /// Waits for the next stream to end, and gives the reason if it was reset. Gives nothing once
    /// the connection has closed.
    pub fn next_end(&mut self) -> Option<(u32, Option<h2::Reason>)> {
        loop {
            match read(&mut self.wire)? {
                (RST_STREAM, _, stream, reason) => {
                    return Some((
                        stream,
                        Some(u32::from_be_bytes(reason.try_into().unwrap()).into()),
                    ));
                }
                (HEADERS | DATA, flags, stream, _) if flags & END_STREAM != 0 => {
                    return Some((stream, None));
                }
                _ => {}
            }
        }
    }
}

fn read(wire: &mut Wire) -> Option<(u8, u8, u32, Vec<u8>)> {
    let mut head = [0; 9];
    wire.0.read_exact(&mut head).ok()?;
    let [a, b, c, kind, flags, stream @ ..] = head;
    let payload = wire.exactly(u32::from_be_bytes([0, a, b, c]) as usize);
    Some((kind, flags, u32::from_be_bytes(stream), payload))
}

fn send(wire: &mut Wire, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    let length = (payload.len() as u32).to_be_bytes();
    wire.send([&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
}
