//! The protobuf codec, on any bytes, against prost-reflect.

#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    sordino::fuzz::protobuf(body);
});
