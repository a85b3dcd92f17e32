//! What is wrong with a config, and where.

use std::collections::HashMap;
use std::fmt;

use super::Stamp;
use super::outline::Outline;

/// The most problems, and the most warnings, that are kept of one config.
pub const MAX_PROBLEMS: usize = 100;
const MAX_KEY_BYTES: usize = 256;
const MAX_MESSAGE_BYTES: usize = 2048;

/// The keys, or list positions, that lead to a value.
type KeyPath = Vec<String>;

fn key_path(keys: &[&str]) -> KeyPath {
    keys.iter().map(|key| key[..key.floor_char_boundary(MAX_KEY_BYTES)].to_owned()).collect()
}

#[derive(Debug)]
struct Problem {
    path: KeyPath,
    line: Option<u64>,
    /// The flag or variable that the value came from, if not from the file.
    origin: Option<String>,
    message: String,
    /// The route for which an inherited key is wrong.
    inheritor: Option<String>,
}

/// The errors of one config, or its warnings.
#[derive(Debug)]
pub struct Report {
    file: String,
    problems: Vec<Problem>,
}

impl Report {
    fn new(mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|problem| problem.line);
        Self { file: "config".into(), problems }
    }

    pub fn name_the_file(&mut self, file: String) {
        self.file = file;
    }

    /// One line for each problem, with its place, its key, and what would be valid.
    pub fn lines(&self) -> Vec<String> {
        self.problems.iter().map(|problem| self.line(problem)).collect()
    }

    fn line(&self, problem: &Problem) -> String {
        let place = match (&problem.origin, problem.line) {
            (Some(origin), _) => origin.clone(),
            (None, Some(line)) => format!("{}:{line}", self.file),
            (None, None) => self.file.clone(),
        };
        let (key, message) = (problem.path.join("."), &problem.message);
        if key.is_empty() {
            format!("{place}: {message}")
        } else if let Some(route) = &problem.inheritor {
            format!("{place}: {key}, as routes.{route} inherits it: {message}")
        } else {
            format!("{place}: {key}: {message}")
        }
    }
}

/// Why a config cannot be used.
#[derive(Debug)]
pub struct Invalid {
    errors: Report,
    other_files: Vec<Stamp>,
}

impl Invalid {
    pub fn at_line(line: Option<u64>, message: String) -> Self {
        let problem =
            Problem { path: KeyPath::new(), line, origin: None, message, inheritor: None };
        Self { errors: Report::new(vec![problem]), other_files: Vec::new() }
    }

    /// An error of the file as a whole.
    pub fn whole(message: String) -> Self {
        Self::at_line(None, message)
    }

    pub fn followed_by(mut self, other: Self) -> Self {
        self.errors.problems.extend(other.errors.problems);
        self.other_files.extend(other.other_files);
        self
    }

    pub fn in_file(mut self, file: String) -> Self {
        self.errors.name_the_file(file);
        self
    }

    /// Forgives the errors of keys that name a schema's file, for when that file is not at hand.
    pub fn unless_of_files(mut self) -> Result<(), Self> {
        let problems = &mut self.errors.problems;
        problems.retain(|problem| problem.path.last().is_none_or(|key| key != "file"));
        if problems.is_empty() { Ok(()) } else { Err(self) }
    }

    pub fn lines(&self) -> Vec<String> {
        self.errors.lines()
    }

    /// The other files that were read. A change to one of them may mend the config.
    pub fn other_files(&self) -> &[Stamp] {
        &self.other_files
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.lines()[..] {
            [line] => f.write_str(line),
            lines => {
                write!(f, "the config has {} problems:\n  {}", lines.len(), lines.join("\n  "))
            }
        }
    }
}

impl std::error::Error for Invalid {}

/// Collects problems while a config is checked.
#[derive(Debug, Default)]
pub struct Problems {
    lines: Outline,
    origins: HashMap<KeyPath, String>,
    found: Vec<Problem>,
    warnings: Vec<Problem>,
    stamps: Vec<Stamp>,
}

impl Problems {
    pub fn new(lines: Outline) -> Self {
        Self { lines, ..Self::default() }
    }

    pub fn overridden(&mut self, path: &[&str], origin: &str) {
        self.origins.insert(key_path(path), origin.to_owned());
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Whether the value at `path`, or one that holds it, was already found wrong.
    pub fn covers(&self, path: &[&str]) -> bool {
        let path = key_path(path);
        self.found.iter().any(|problem| path.starts_with(&problem.path))
    }

    /// Notes a problem, unless it only follows from an earlier one.
    pub fn add(&mut self, path: &[&str], message: impl Into<String>) {
        if !self.covers(path) {
            self.add_another(path, message);
        }
    }

    /// Notes a problem of a value that may have several.
    pub fn add_another(&mut self, path: &[&str], message: impl Into<String>) {
        self.add_for(None, path, message.into());
    }

    /// `inheritor` is a route that inherits the key.
    pub fn add_for(&mut self, inheritor: Option<&str>, path: &[&str], message: String) {
        let problem = self.problem(inheritor, path, message);
        keep(&mut self.found, problem);
    }

    /// Notes what is probably a mistake, but does not keep the config from loading.
    pub fn warn_for(&mut self, inheritor: Option<&str>, path: &[&str], message: String) {
        let problem = self.problem(inheritor, path, message);
        keep(&mut self.warnings, problem);
    }

    /// Notes a variable that is set and cannot be used.
    pub fn warn_of(&mut self, variable: &str, message: &str) {
        let problem = self.problem(None, &[], format!("{variable} is ignored: {message}"));
        keep(&mut self.warnings, Problem { origin: Some("environment".into()), ..problem });
    }

    fn problem(&self, inheritor: Option<&str>, path: &[&str], mut message: String) -> Problem {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.shrink_to_fit();
        let (line, path) = (self.lines.line(path), key_path(path));
        let origin = self.origins.get(&path).cloned();
        Problem { path, line, origin, message, inheritor: inheritor.map(str::to_owned) }
    }

    /// Notes other files that the config is made from.
    pub fn depends_on(&mut self, stamps: Vec<Stamp>) {
        self.stamps.extend(stamps);
    }

    /// For a config that has no error.
    pub fn into_warnings_and_files(self) -> (Report, Vec<Stamp>) {
        (Report::new(self.warnings), self.stamps)
    }

    pub fn into_invalid(self) -> Invalid {
        Invalid { errors: Report::new(self.found), other_files: self.stamps }
    }

    /// Returns the value, or notes the error under `path`.
    pub fn take<T>(&mut self, path: &[&str], result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(path, message)).ok()
    }

    /// The problems in file order, or `message` if there is none more exact.
    pub fn or_whole(self, message: String) -> Invalid {
        if self.found.is_empty() {
            return Invalid::whole(message);
        }
        self.into_invalid()
    }
}

/// Several routes may inherit one mistake, and it is listed once.
fn keep(list: &mut Vec<Problem>, problem: Problem) {
    let is_same = |other: &Problem| other.path == problem.path && other.message == problem.message;
    if list.len() < MAX_PROBLEMS && !list.iter().any(is_same) {
        list.push(problem);
    }
}

/// What to say of a key that is not among the `known` ones.
pub fn unknown_key<'a>(key: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    if let Some(meant) = closest(key, known.clone()) {
        return format!("unknown key; did you mean `{meant}`?");
    }
    let known: Vec<_> = known.map(|key| format!("`{key}`")).collect();
    format!("unknown key; the keys here are {}", known.join(", "))
}

/// The name in `valid` for which `typed` is most likely a typo.
pub fn closest<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > MAX_KEY_BYTES {
        return None;
    }
    let typed = typed.to_lowercase();
    let distance = |word: &str| strsim::damerau_levenshtein(&typed, &word.to_lowercase());
    let best = valid.into_iter().min_by_key(|word| distance(word))?;
    let most_edits = (best.len() / 3).max(1);
    if distance(best) <= most_edits { Some(best) } else { None }
}
