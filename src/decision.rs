//! From the bytes of a request to a verdict and an edit. Nothing here does I/O or reads a clock.
//!
//! A [`route`] joins the other three. Its [`protocol`] unwraps the body, its [`codec`] finds the facts
//! in it, and its [`policy`] judges those facts. The codec then turns the policy's plan into splices.

pub mod route;

pub mod protocol;

pub mod codec;

pub mod policy;
