//! Which paths a recording with no route takes.
//!
//! The decision requests are most of a decision service's traffic. A rare path is more likely a
//! login or a password's reset, so a request is held back until its path is known to be common.

use std::collections::{HashMap, VecDeque};

use super::Sample;
use crate::decision::route::template_of;

const COMMON_SHARE: f64 = 0.1;
/// Before the end, a path is common once there are this many requests, and its count is this many
/// standard deviations above the share.
const MIN_REQUESTS: u64 = 20;
const MARGIN: f64 = 3.0;
/// Requests to further paths, and those for which there is no room, are left out.
const MAX_PATHS: usize = 1024;
const MAX_HELD_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct CommonPaths {
    /// What is known of each path, by its template.
    paths: HashMap<String, Path>,
    requests: u64,
    held_bytes: usize,
    released: VecDeque<Sample>,
    released_count: u64,
}

#[derive(Default)]
struct Path {
    requests: u64,
    held: Vec<Sample>,
}

impl CommonPaths {
    pub fn add(&mut self, mut sample: Sample) {
        self.requests += 1;
        let Some(template) = template_of(&sample.path) else { return };
        if self.paths.len() == MAX_PATHS && !self.paths.contains_key(&template) {
            return;
        }
        let path = self.paths.entry(template).or_default();
        path.requests += 1;
        let expected = self.requests as f64 * COMMON_SHARE;
        let deviation = (expected * (1.0 - COMMON_SHARE)).sqrt();
        let is_common =
            self.requests >= MIN_REQUESTS && path.requests as f64 >= expected + MARGIN * deviation;
        if is_common || self.held_bytes + sample.bytes() <= MAX_HELD_BYTES {
            self.held_bytes += sample.bytes();
            sample.leave_queue();
            path.held.push(sample);
        }
        if is_common {
            self.released_count += path.held.len() as u64;
            self.released.extend(path.held.drain(..));
        }
    }

    /// No more requests will come, so each path's share is now known.
    pub fn settle(&mut self) {
        for path in self.paths.values_mut() {
            if path.requests as f64 >= self.requests as f64 * COMMON_SHARE {
                self.released_count += path.held.len() as u64;
                self.released.extend(path.held.drain(..));
            }
        }
    }

    /// The next request to a path that is known to be common.
    pub fn pop(&mut self) -> Option<Sample> {
        let sample = self.released.pop_front()?;
        self.held_bytes -= sample.bytes();
        Some(sample)
    }

    pub fn left_out(&self) -> u64 {
        self.requests - self.released_count
    }
}
