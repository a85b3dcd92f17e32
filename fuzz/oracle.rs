//! The verdict and the edit worked out again on a `serde_json` tree, to hold the scan and the
//! splice against. The fuzz target and the property tests share it.

use std::sync::LazyLock;

use bytes::Bytes;
use http::HeaderMap;
use serde_json::{Value, json};
use sordino::config::{Config, Overrides};
use sordino::decision::policy::{Policy, State, Treatment, Uninspected, fold};
use sordino::decision::route::{Head, Inspection, Match, Purpose};

/// Short names, so that a fuzzer finds them.
const ACTIONS: [&str; 2] = ["a", "1"];
const OPTIONAL: &str = "o";
const RULES: &str = "
    f: {policy: fixed, treatment: fill}
    s: {policy: fixed, treatment: strip}
    l: {policy: learned, treatment: fill}
    t: {policy: learned, treatment: strip}
    r: {policy: learned, treatment: reject}";

pub struct Layout {
    config: Config,
    /// The same, for the items of an array at `i`.
    of_batches: Config,
    spellings: &'static [&'static [&'static str]],
    is_list: bool,
}

/// A flat map at `p`, and a list at `x.y.p` or `q`. The variant is at `v`.
pub static LAYOUTS: LazyLock<[Layout; 2]> = LazyLock::new(|| {
    [Layout::new(&[&["p"]], false), Layout::new(&[&["x", "y", "p"], &["q"]], true)]
});

/// Judges a body as the proxy does when it enforces.
fn inspect<'c>(config: &'c Config, body: &[u8]) -> Result<Inspection<'c>, Uninspected> {
    let head = Head { headers: &HeaderMap::new(), found: &Match::default(), query: None };
    let occasion = Purpose::Serving { enforces: true, is_traced: false, withheld: &[] };
    config.judge.routes[0].inspect_for(occasion, &head, &Bytes::copy_from_slice(body))
}

impl Layout {
    fn new(spellings: &'static [&'static [&'static str]], is_list: bool) -> Self {
        let paths = json!(spellings.iter().map(|keys| keys.join(".")).collect::<Vec<_>>());
        let shape = if is_list { "list" } else { "map" };
        let yaml = format!(
            "upstream: {{url: 'http://127.0.0.1:1'}}\ndecision:\n  paths: [/]\n  shape: {shape}\n  \
             fields: {{variant: v, posteriors: {paths}}}\n  action_key: k\n  actions: [a, 1]\n  \
             optional_actions: [{OPTIONAL}]\n  prior: {{z: 0}}\n  variants:{RULES}"
        );
        let parse = |yaml: &str| {
            Config::parse(yaml.as_bytes(), &Overrides::default()).expect("a valid config")
        };
        Self {
            config: parse(&yaml),
            of_batches: parse(&format!("{yaml}\n  each: i")),
            spellings,
            is_list,
        }
    }

    /// Panics if the policy and the model disagree, or if the body fares otherwise in a batch.
    /// Gives the edited body, if there is one.
    pub fn check(&self, body: &[u8]) -> Option<Bytes> {
        let edited = self.check_alone(body)?;
        let batch = |item: &[u8]| {
            let item = item.strip_prefix("\u{feff}".as_bytes()).unwrap_or(item);
            Bytes::from([br#"{"i":["#, item, b",7,", item, b"]}"].concat())
        };
        let inspected = inspect(&self.of_batches, &batch(body));
        let edit = inspected.expect("a batch of it is read too").edit;
        assert_eq!(edit.map(|edit| edit.into_bytes()), Some(batch(&edited)));
        Some(edited)
    }

    fn check_alone(&self, body: &[u8]) -> Option<Bytes> {
        let inspect = |body: &[u8]| inspect(&self.config, body);
        let (inspection, mut tree) = match (inspect(body), parse(body)) {
            (Ok(inspection), Ok(tree)) if tree.is_object() => (inspection, tree),
            (Err(_), Ok(tree)) if !tree.is_object() => return None,
            (Err(_), Err(_)) => return None,
            (Ok(inspection), Err(error)) if only_python_reads(body, &error) => {
                let edited = inspection.edit?.into_bytes();
                assert!(inspect(&edited).expect("the edited body is read too").edit.is_none());
                return None;
            }
            (inspection, tree) => panic!("the scan gives {inspection:?}, and serde_json {tree:?}"),
        };
        let Inspection { items, edit, .. } = inspection;
        let [Some(verdict)] = &items[..] else { panic!("one object has one verdict: {items:?}") };
        let (mut state, mut given) = self.state(&tree)?;
        let fills = matches!(tree["v"].as_str(), Some("f" | "l"));
        if fills && state != State::Complete && self.has_other_spelling(&tree, &given) {
            (state, given) = (State::Malformed, Vec::new());
        }
        let missing: Vec<_> = match state {
            State::Malformed => Vec::new(),
            _ => ACTIONS
                .into_iter()
                .filter(|action| !given.iter().any(|name| name == action))
                .collect(),
        };
        assert_eq!(verdict.state, state);
        assert_eq!(verdict.missing, missing.join(","));
        let is_unknown = |name: &String| !ACTIONS.contains(&name.as_str()) && name != OPTIONAL;
        assert_eq!(verdict.unknown_action.is_some(), given.iter().any(is_unknown));

        let variant = tree["v"].as_str().unwrap_or_default().to_owned();
        assert_eq!(verdict.rule.policy == Policy::Fixed, matches!(&*variant, "f" | "s"));
        let treatment = match (&*variant, state) {
            (_, State::Complete) if variant != "s" => Treatment::Annotate,
            ("r", _) => Treatment::Reject,
            (_, State::Malformed) => Treatment::Annotate,
            ("l", State::Partial) if self.may_be_mistyped(&tree, &missing) => Treatment::Annotate,
            ("f" | "l", _) => Treatment::Fill,
            // A member in a parent that a later duplicate replaces is not in the tree.
            ("s", State::Absent) if verdict.treatment == Treatment::Strip => Treatment::Strip,
            ("s", State::Absent) => Treatment::Annotate,
            ("s", _) | ("t", State::Empty) => Treatment::Strip,
            _ => Treatment::Annotate,
        };
        assert_eq!(verdict.treatment, treatment);
        assert_eq!(edit.is_some(), matches!(treatment, Treatment::Fill | Treatment::Strip));

        let edited = edit?.into_bytes();
        if treatment == Treatment::Fill {
            self.fill(&mut tree, state, &missing);
            assert_only_inserts(body, &edited);
        } else {
            self.strip(&mut tree);
            let mut original = body.iter();
            assert!(
                edited.iter().all(|byte| original.any(|kept| kept == byte)),
                "strip only removes"
            );
        }
        assert_eq!(parse(&edited).expect("the edited body is JSON"), tree);
        assert!(
            inspect(&edited).expect("it is read too").edit.is_none(),
            "a second edit changes nothing"
        );
        Some(edited)
    }

    /// Whether a key that `fill` would add or write into is there in another spelling.
    fn has_other_spelling(&self, tree: &Value, given: &[String]) -> bool {
        let is_respelled = |other: &String, key: &str| other != key && fold(other) == key;
        let keys = self.winner(tree).unwrap_or(self.spellings[0]);
        let on_the_way = keys.iter().enumerate().any(|(depth, key)| {
            let parent = at(tree, &keys[..depth]).and_then(Value::as_object);
            parent.is_some_and(|members| members.keys().any(|other| is_respelled(other, key)))
        });
        let mut missing = ACTIONS.iter().filter(|action| !given.iter().any(|name| name == *action));
        on_the_way
            || !self.is_list
                && missing.any(|action| given.iter().any(|name| is_respelled(name, action)))
    }

    /// Whether a list names an unknown action by the other type than a missing one has.
    fn may_be_mistyped(&self, tree: &Value, missing: &[&str]) -> bool {
        let entries = self.winner(tree).and_then(|keys| at(tree, keys)?.as_array());
        entries.into_iter().flatten().any(|entry| match &entry["k"] {
            Value::String(name) => {
                ![ACTIONS[0], ACTIONS[1], OPTIONAL].contains(&&**name) && missing.contains(&"1")
            }
            number => number != 1 && missing.contains(&"a"),
        })
    }

    fn winner(&self, tree: &Value) -> Option<&'static [&'static str]> {
        self.spellings.iter().copied().find(|keys| at(tree, keys).is_some())
    }

    /// The state and the actions named. Gives nothing where the tree has lost a number's spelling.
    fn state(&self, tree: &Value) -> Option<(State, Vec<String>)> {
        let without_names = |state| Some((state, Vec::new()));
        let given: Vec<String> = match self.winner(tree).and_then(|keys| at(tree, keys)) {
            None => {
                let keys = self.spellings[0];
                let mut parents = (1..keys.len()).filter_map(|depth| at(tree, &keys[..depth]));
                let blocked = parents.any(|parent| !parent.is_object() && !parent.is_null());
                return without_names(if blocked { State::Malformed } else { State::Absent });
            }
            Some(value) if [Value::Null, json!({}), json!([])].contains(value) => {
                return without_names(State::Empty);
            }
            Some(Value::Object(entries)) if !self.is_list => entries.keys().cloned().collect(),
            Some(Value::Array(entries)) if self.is_list => {
                let mut names = Vec::new();
                for entry in entries {
                    names.push(match entry.get("k") {
                        Some(Value::String(name)) => name.clone(),
                        Some(Value::Number(name)) if !name.is_f64() => name.to_string(),
                        Some(Value::Number(name)) if name.as_f64()?.fract() == 0.0 => return None,
                        _ => return without_names(State::Malformed),
                    });
                }
                names
            }
            Some(_) => return without_names(State::Malformed),
        };
        let complete = ACTIONS.iter().all(|action| given.iter().any(|name| name == action));
        Some((if complete { State::Complete } else { State::Partial }, given))
    }

    fn fill(&self, tree: &mut Value, state: State, missing: &[&str]) {
        let keys = self.winner(tree).unwrap_or(self.spellings[0]);
        let posteriors = keys.iter().fold(tree, |parent, key| &mut parent[key]);
        if state != State::Partial {
            *posteriors = if self.is_list { json!([]) } else { json!({}) };
        }
        for &action in missing {
            let name = action.parse::<u8>().map_or(json!(action), Value::from);
            match posteriors {
                Value::Array(entries) => entries.push(json!({"k": name, "z": 0})),
                _ => posteriors[action] = json!({"z": 0}),
            }
        }
    }

    fn strip(&self, tree: &mut Value) {
        for (last, parents) in self.spellings.iter().filter_map(|keys| keys.split_last()) {
            let parent = parents.iter().try_fold(&mut *tree, |value, key| value.get_mut(key));
            parent.and_then(Value::as_object_mut).map(|members| members.remove(*last));
        }
    }
}

fn at<'t>(tree: &'t Value, keys: &[&str]) -> Option<&'t Value> {
    keys.iter().try_fold(tree, |value, key| value.get(key))
}

fn parse(body: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
}

/// Whether serde_json stopped at something that Python and the scan accept.
fn only_python_reads(body: &[u8], error: &serde_json::Error) -> bool {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let line = json.split(|&byte| byte == b'\n').nth(error.line() - 1).unwrap_or_default();
    let there = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    let message = error.to_string();
    there.starts_with(b"NaN")
        || there.starts_with(b"Infinity")
        || ["number out of range", "recursion limit"].iter().any(|known| message.starts_with(known))
}

/// Fill changes one place, and takes out no more there than an empty value.
fn assert_only_inserts(body: &[u8], edited: &[u8]) {
    let before = body.iter().zip(edited).take_while(|(a, b)| a == b).count();
    let ends = body[before..].iter().rev().zip(edited[before..].iter().rev());
    let after = ends.take_while(|(a, b)| a == b).count();
    let removed = &body[before..body.len() - after];
    let removed: Vec<u8> =
        removed.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    assert!(matches!(&removed[..], b"" | b"null" | b"{}" | b"[]"), "fill removed {removed:?}");
}
