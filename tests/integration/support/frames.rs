//! An HTTP/2 service written in frames. A library's graceful shutdown takes care to refuse no
//! stream, and nginx's, for one, does not.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Upstream, Wire};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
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
