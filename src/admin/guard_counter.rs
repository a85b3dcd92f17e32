//! Reads the service's own count of its guard's warnings, from its Prometheus page. Both `replay`
//! and the status page use it.

mod selector;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, Method, Uri};

pub use selector::Selector;

use crate::config::file::UpstreamProtocol;
use crate::config::{closest, settings};
use crate::upstream::{Answer, Sender};
use selector::samples;

const MAX_REDIRECTS: usize = 3;

pub struct Counter {
    pub selector: Selector,
    settings: Arc<settings::Upstream>,
    authority: String,
    path: String,
    page: String,
    /// Absent before the first reading.
    value: Option<f64>,
}

impl Counter {
    /// The kind of the error for a reading that is lower than the one before.
    pub const WENT_DOWN: io::ErrorKind = io::ErrorKind::InvalidData;

    /// Without a URL, the page is the `/metrics` of `service`.
    pub fn new(
        selector: Selector,
        service: &settings::Upstream,
        url: Option<&str>,
    ) -> Result<Self, String> {
        let (settings, path) = match url {
            Some(url) => service.at(url)?,
            None => (service.clone(), None),
        };
        let settings = settings::Upstream { protocol: UpstreamProtocol::Http1, ..settings };
        let path = path.unwrap_or_else(|| "/metrics".into());
        let authority = settings.target.authority.to_string();
        Ok(Self {
            selector,
            settings: settings.into(),
            authority,
            path,
            page: String::new(),
            value: None,
        })
    }

    /// Reads it again, and gives how far it has moved.
    pub async fn advance(&mut self) -> io::Result<f64> {
        let page = self.fetch().await.map_err(|error| {
            self.error(&format!("cannot be read: {error}; --metrics-url names the page"))
        })?;
        self.page = String::from_utf8_lossy(&page).into_owned();
        // A counter with labels has no series until it first moves.
        let value = self.selector.total(&self.page).unwrap_or(0.0);
        let previous = self.value.replace(value).unwrap_or(value);
        let moved = value - previous;
        if moved >= 0.0 {
            return Ok(moved);
        }
        let problem = "went down; it must be a counter, and of all the service's workers";
        Err(io::Error::new(Self::WENT_DOWN, self.error(problem)))
    }

    /// It follows a redirect only on the same host, as from `/metrics` to `/metrics/`.
    async fn fetch(&mut self) -> io::Result<Bytes> {
        // Its connection ends with the reading. Left open, it would keep a service from stopping.
        let sender = Sender::new(self.settings.clone());
        for _ in 0..=MAX_REDIRECTS {
            let answer =
                sender.call(Method::GET, &self.path, HeaderMap::new(), Bytes::new()).await?;
            if answer.status.is_success() {
                return Ok(answer.body);
            }
            let path = self.redirected_path(&answer);
            self.path = path.ok_or_else(|| io::Error::other(answer.status.to_string()))?;
        }
        Err(io::Error::other("it redirects too many times"))
    }

    /// Gives nothing unless the answer is a redirect to the same host.
    fn redirected_path(&self, answer: &Answer) -> Option<String> {
        if !answer.status.is_redirection() {
            return None;
        }
        let location = Uri::try_from(answer.fields.get(LOCATION)?.as_bytes()).ok()?;
        if location.authority().is_some_and(|authority| *authority != self.authority) {
            return None;
        }
        Some(location.path_and_query()?.to_string())
    }

    /// Says that the latest page does not have the counter, if that is so.
    pub fn absence(&self) -> Option<String> {
        if self.selector.total(&self.page).is_some() {
            return None;
        }
        let mut text = format!("{}{} has no such series", self.authority, self.path);
        let names = samples(&self.page).map(|sample| sample.name);
        if let Some(name) = closest(&self.selector.name, names)
            && !self.selector.is_named(name)
        {
            text += &format!("; did you mean `{name}`?");
        }
        Some(text)
    }

    fn error(&self, problem: &str) -> io::Error {
        io::Error::other(format!(
            "`{}` at {}{} {problem}",
            self.selector, self.authority, self.path
        ))
    }
}
