//! The route for requests that have no variant. Only the service's log tells which field it warns
//! of, so the fields are listed as comments to choose from.

use super::lines::Lines;
use super::routes::RecordedRoute;
use super::survey::Survey;
use crate::numbers::grouped;
use crate::tools::yaml::scalar;

const FIELDS_SHOWN: usize = 20;

pub struct Plain<'a> {
    pub route: &'a RecordedRoute,
    pub survey: &'a Survey,
}

impl Plain<'_> {
    /// Writes what follows the route's `paths`.
    pub fn write(&self, yaml: &mut Lines) {
        yaml.comment(
            1,
            "No field looks like a policy variant. If one is, name it with --variant-field.",
        );
        yaml.comment(1, "If these are log records, name the body with --body-field.");
        let fields = self.fields();
        yaml.line(1, "drop: []", "what the service warns of as surplus, such as:");
        for (path, presence) in fields.iter().take(FIELDS_SHOWN) {
            yaml.line(1, &format!("#   - {}", scalar(path)), &presence.text);
        }
        yaml.line(1, "defaults: {}", "what it warns of as absent, such as:");
        for (path, presence) in
            fields.iter().filter(|(_, presence)| presence.is_sometimes_absent).take(FIELDS_SHOWN)
        {
            yaml.line(1, &format!("#   {}: VALUE", scalar(path)), &presence.text);
        }
        yaml.line(1, "#   \"header:NAME\": VALUE", "or query:NAME");
    }

    fn fields(&self) -> Vec<(String, Presence)> {
        let mut fields = Vec::new();
        for field in self.survey.fields.values() {
            let Some(&(path, _)) = field.spellings.ranked().first() else { continue };
            // A route can name neither a part of its path nor what a batch has outside its items.
            if path.starts_with("path:") || path.starts_with("$.") {
                continue;
            }
            fields.push((
                path.to_owned(),
                Presence::new(field.spellings.total, self.survey.bodies, ""),
            ));
            for (key, count) in field.list_given.ranked() {
                fields.push((
                    format!("{path}.*.{key}"),
                    Presence::new(count, field.list.entries, " items"),
                ));
            }
        }
        fields
    }
}

/// How often requests have a field.
struct Presence {
    text: String,
    is_sometimes_absent: bool,
}

impl Presence {
    fn new(count: u64, of: u64, unit: &str) -> Self {
        Self {
            text: format!("in {} of {}{unit}", grouped(count), grouped(of)),
            is_sometimes_absent: count < of,
        }
    }
}
