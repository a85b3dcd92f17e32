//! The reader of OpenAPI descriptions, on any bytes.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sordino::fuzz::openapi(bytes);
});
