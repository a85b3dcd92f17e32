//! Tests of the real binary, through real sockets. They link into one program to stay quick.

#![allow(clippy::unwrap_used)]

mod support;

mod bounds;
mod callers;
mod checks;
mod closes;
mod commands;
mod compatibility;
mod configuration;
mod crowds;
mod differential;
mod export;
mod faithful;
mod faults;
mod fields;
mod forwarding;
mod grpc;
mod http2;
mod incidents;
mod inject;
mod keep_alive;
mod lifecycle;
mod logs;
mod metrics;
mod openapi;
mod overload;
mod overwrites;
mod port;
mod privacy;
mod proof;
mod proof_family;
mod properties;
mod protobuf;
mod record;
mod replay;
mod resend;
mod responses;
mod rollout;
mod routes;
mod safeguard;
mod schemas;
mod shapes;
mod status;
mod streams;
mod suggest;
mod traces;
mod traffic_files;
mod verdicts;
mod verify;
