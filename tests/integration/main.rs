//! Tests of the real binary, through real sockets. They link into one program to stay quick.

#![allow(clippy::unwrap_used)]

mod support;

mod bounds;
mod commands;
mod configuration;
mod differential;
mod faithful;
mod faults;
mod http2;
mod lifecycle;
mod logs;
mod metrics;
mod properties;
mod replay;
mod responses;
mod suggest;
mod traces;
mod verdicts;
