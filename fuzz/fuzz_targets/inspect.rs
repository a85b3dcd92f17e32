//! The scan and the splice, on any bytes, against `serde_json`.

#![no_main]

#[path = "../oracle.rs"]
mod oracle;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for layout in oracle::LAYOUTS.iter() {
        layout.check(body);
    }
});
