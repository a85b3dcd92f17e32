//! Writes a config from recorded bodies.
//!
//! A first pass surveys every field and finds the posteriors. A second counts, for each field that
//! could be the variant, how well its values tell who sends them.

mod posteriors;
mod render;
mod survey;
mod variants;

use super::{Error, Reading, Traffic};
use crate::config::{Config, Overrides};
use posteriors::Posteriors;
use survey::Survey;
use variants::Variants;

/// What the user has said, and traffic need not tell.
pub struct Hints {
    pub helm: bool,
    pub variant_field: Option<String>,
    pub posteriors_field: Option<String>,
    pub actions: Vec<String>,
    pub path: Option<String>,
    pub upstream: Option<String>,
}

/// The YAML, and how reading the file went.
pub fn suggest(mut traffic: Traffic, hints: &Hints) -> Result<(String, Reading), Error> {
    let mut survey = Survey::new([&hints.variant_field, &hints.posteriors_field]);
    traffic.rewind()?;
    let reading = traffic.each_body(|_, body| survey.add(body))?;
    let posteriors = Posteriors::find(&survey, hints);
    traffic.rewind()?;
    let variants = Variants::find(&traffic, &survey, &posteriors, hints)?;

    let draft =
        render::Draft { survey: &survey, posteriors: &posteriors, variants: &variants, hints };
    let config = draft.config();
    // Only a flag's value can make it invalid.
    Config::parse(config.as_bytes(), &Overrides::default())
        .map_err(|invalid| Error::Usage(format!("the flags make no valid config: {invalid}")))?;
    Ok((draft.document(&config), reading))
}
