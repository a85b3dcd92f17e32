//! How fast the calls go: at the user's rate, and slower once the service asks for that.
//!
//! After a 429, it waits for `Retry-After`, halves the rate and calls again. It stops if it is told
//! to wait over a minute, or 9 times in a row.

use std::cell::{Cell, RefCell};
use std::io;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::StatusCode;
use http::header::RETRY_AFTER;
use tokio::time::{Instant, sleep_until};

use crate::upstream::Answer;

const USUAL_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// So many pauses with no other answer between them mean that the quota is spent.
const PAUSES_TO_STOP: u32 = 8;

pub struct Pace {
    rate: Cell<NonZeroU32>,
    limiter: RefCell<Rc<DefaultDirectRateLimiter>>,
    paused_until: Cell<Instant>,
    pauses_in_a_row: Cell<u32>,
}

impl Pace {
    pub fn new(rate: NonZeroU32) -> Self {
        Self {
            rate: Cell::new(rate),
            limiter: RefCell::new(limiter(rate)),
            paused_until: Cell::new(Instant::now()),
            pauses_in_a_row: Cell::new(0),
        }
    }

    pub async fn wait(&self) {
        while self.paused_until.get() > Instant::now() {
            sleep_until(self.paused_until.get()).await;
        }
        let limiter = self.limiter.borrow().clone();
        limiter.until_ready().await;
    }

    /// Pauses and halves the rate. The other calls that were in flight do not halve it again.
    pub fn slow_down(&self, pause: Duration) -> io::Result<()> {
        let now = Instant::now();
        if self.paused_until.get() > now {
            return Ok(());
        }
        self.pauses_in_a_row.set(self.pauses_in_a_row.get() + 1);
        if self.pauses_in_a_row.get() > PAUSES_TO_STOP || pause > LONGEST_PAUSE {
            let advice = "use an instance or a --header whose quota is not spent";
            return Err(io::Error::other(format!("the service takes no more calls; {advice}")));
        }
        self.paused_until.set(now + pause);
        self.rate.set(NonZeroU32::new(self.rate.get().get() / 2).unwrap_or(NonZeroU32::MIN));
        self.limiter.replace(limiter(self.rate.get()));
        Ok(())
    }

    pub fn note_accepted(&self) {
        self.pauses_in_a_row.set(0);
    }
}

fn limiter(rate: NonZeroU32) -> Rc<DefaultDirectRateLimiter> {
    // A burst of 10 ms' worth makes up for the timer's grain, and no more.
    let burst = NonZeroU32::new(rate.get() / 100).unwrap_or(NonZeroU32::MIN);
    Rc::new(RateLimiter::direct(Quota::per_second(rate).allow_burst(burst)))
}

/// How long the service wants to be left alone, if it has answered 429.
pub fn asked_pause(answer: &Answer) -> Option<Duration> {
    if answer.status != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let text = answer.fields.get(RETRY_AFTER).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    match httpdate::parse_http_date(text) {
        Ok(time) => Some(time.duration_since(SystemTime::now()).unwrap_or_default()),
        Err(_) => Some(USUAL_PAUSE),
    }
}
