//! Reads the service's own count of its guard's warnings, from its Prometheus page.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, Method, Uri};

use super::selector::{Selector, samples};
use crate::config::file::UpstreamProtocol;
use crate::config::{closest, settings};
use crate::upstream::Sender;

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
        let (settings, path) =
            url.map_or_else(|| Ok((service.clone(), None)), |url| service.at(url))?;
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
        match value - self.value.replace(value).unwrap_or(value) {
            moved @ 0.0.. => Ok(moved),
            _ => {
                let problem = "went down; it must be a counter, and of all the service's workers";
                Err(io::Error::new(Self::WENT_DOWN, self.error(problem)))
            }
        }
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
            let location = answer.fields.get(LOCATION).filter(|_| answer.status.is_redirection());
            let location = location.and_then(|it| Uri::try_from(it.as_bytes()).ok());
            let is_near = |it: &Uri| it.authority().is_none_or(|it| *it == self.authority);
            let path =
                location.filter(is_near).and_then(|it| Some(it.path_and_query()?.to_string()));
            self.path = path.ok_or_else(|| io::Error::other(answer.status.to_string()))?;
        }
        Err(io::Error::other("it redirects in a circle"))
    }

    /// Why it may not have moved, if the page shows it.
    pub fn absence(&self) -> Option<String> {
        self.selector.total(&self.page).is_none().then(|| {
            let names = samples(&self.page).map(|sample| sample.name);
            let near = closest(&self.selector.name, names).filter(|it| !self.selector.is_named(it));
            let advice = near.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            format!("{}{} has no such series{advice}", self.authority, self.path)
        })
    }

    fn error(&self, problem: &str) -> io::Error {
        io::Error::other(format!(
            "`{}` at {}{} {problem}",
            self.selector, self.authority, self.path
        ))
    }
}
