//! What is wrong with a config, and where.

use std::collections::HashMap;
use std::fmt;

/// The keys, or list positions, that lead to a value.
pub(super) type KeyPath = Vec<String>;

/// The line of each value in the file.
pub(super) type Lines = HashMap<KeyPath, u64>;

pub(super) fn key_path(keys: &[&str]) -> KeyPath {
    keys.iter().map(|&key| key.to_owned()).collect()
}

#[derive(Debug)]
struct Problem {
    path: KeyPath,
    line: Option<u64>,
    /// The flag or variable that the value came from, if not from the file.
    origin: Option<String>,
    message: String,
}

/// Every problem of one config.
#[derive(Debug)]
pub struct Invalid {
    file: String,
    problems: Vec<Problem>,
}

impl Invalid {
    pub(super) fn at_line(line: Option<u64>, message: String) -> Self {
        let problem = Problem { path: KeyPath::new(), line, origin: None, message };
        Self { file: "config".into(), problems: vec![problem] }
    }

    pub(super) fn whole(message: String) -> Self {
        Self::at_line(None, message)
    }

    pub(super) fn followed_by(mut self, other: Self) -> Self {
        self.problems.extend(other.problems);
        self
    }

    pub(super) fn in_file(self, file: String) -> Self {
        Self { file, ..self }
    }

    /// One line for each problem: its place, its key, and what would be valid.
    pub fn lines(&self) -> Vec<String> {
        let describe = |problem: &Problem| {
            let place = match (&problem.origin, problem.line) {
                (Some(origin), _) => origin.clone(),
                (None, Some(line)) => format!("{}:{line}", self.file),
                (None, None) => self.file.clone(),
            };
            match problem.path.join(".") {
                key if key.is_empty() => format!("{place}: {}", problem.message),
                key => format!("{place}: {key}: {}", problem.message),
            }
        };
        self.problems.iter().map(describe).collect()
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
pub(super) struct Problems {
    lines: Lines,
    origins: HashMap<KeyPath, String>,
    found: Vec<Problem>,
}

impl Problems {
    pub(super) fn new(lines: Lines) -> Self {
        Self { lines, ..Self::default() }
    }

    pub(super) fn overridden(&mut self, path: &[&str], origin: &str) {
        self.origins.insert(key_path(path), origin.to_owned());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Whether the value at `path`, or one that holds it, was already found wrong.
    pub(super) fn covers(&self, path: &[&str]) -> bool {
        let path = key_path(path);
        self.found.iter().any(|problem| path.starts_with(&problem.path))
    }

    /// Notes a problem, unless it only follows from an earlier one.
    pub(super) fn add(&mut self, path: &[&str], message: impl Into<String>) {
        if !self.covers(path) {
            self.add_another(path, message);
        }
    }

    /// Notes a problem of a value that may have several.
    pub(super) fn add_another(&mut self, path: &[&str], message: impl Into<String>) {
        let path = key_path(path);
        let line = (1..=path.len()).rev().find_map(|depth| self.lines.get(&path[..depth])).copied();
        let origin = self.origins.get(&path).cloned();
        self.found.push(Problem { path, line, origin, message: message.into() });
    }

    pub(super) fn take<T>(&mut self, path: &[&str], result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(path, message)).ok()
    }

    /// The problems in file order, or `message` if there is none more exact.
    pub(super) fn or_whole(mut self, message: String) -> Invalid {
        if self.found.is_empty() {
            return Invalid::whole(message);
        }
        self.found.sort_by_key(|problem| problem.line);
        Invalid { file: "config".into(), problems: self.found }
    }
}

/// The one of `valid` that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distance = |word: &str| strsim::damerau_levenshtein(&typed, &word.to_lowercase());
    let best = valid.into_iter().min_by_key(|word| distance(word))?;
    (distance(best) <= (best.len() / 3).max(1)).then_some(best)
}
