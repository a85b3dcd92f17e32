//! Makes calls of recorded requests: each as it was, and as sordino would edit it.

use http::{HeaderMap, Uri};

use crate::config::Config;
use crate::decision::policy::{Policy, Rule, State, Treatment, Verdict};
use crate::decision::route::{Head, Inspection, Purpose, Route};
use crate::tools::proof::{Call, Comparer, Loss, Outage, Pair};
use crate::tools::traffic::{Error, Recorded, Skip};

/// The route and the path for bodies that were stored without one. Its headers go with every request.
pub struct RequestDefaults<'a> {
    pub route: &'a Route,
    pub head: Head<'a>,
    /// Absent if no path was given and the route's first is a template.
    pub target: Option<&'a str>,
}

impl<'j> RequestDefaults<'j> {
    pub fn inspect(&self, config: &'j Config, request: &Recorded) -> Result<Inspection<'j>, Skip> {
        let inspected = match &request.target {
            None => self.route.inspect_for(Purpose::Replay, &self.head, &request.body),
            Some(target) => {
                let found = config.judge.find(&request.method, target.path()).ok_or(Skip::Other)?;
                let headers = self.headers_with(&request.headers);
                let head = Head { headers: &headers, found: &found, query: target.query() };
                config.judge.routes[found.route].inspect_for(Purpose::Replay, &head, &request.body)
            }
        };
        inspected.map_err(|reason| Skip::BadRecord(reason.describe().into()))
    }

    /// The request as it would be in an outage, for the items whose rule would then fill in place
    /// of real state: with one action lost, and with all of them.
    pub fn outages(
        &self,
        config: &Config,
        request: &Recorded,
        of: &Inspection<'_>,
    ) -> Vec<Recorded> {
        let is_at_risk = |verdict: &Verdict<'_>| {
            let Rule { policy, treatment, .. } = verdict.rule;
            *policy != Policy::Fixed
                && *treatment == Treatment::Fill
                && verdict.rule.edits()
                && verdict.state == State::Complete
        };
        let is_hit = Vec::from_iter(of.items.iter().map(|it| it.as_ref().is_some_and(is_at_risk)));
        let mut outages = Vec::new();
        let Some(keys) = config.keys_of(of.route.name.as_deref()) else { return outages };
        if !is_hit.contains(&true) {
            return outages;
        }
        let headers = self.headers_with(&request.headers);
        // The hash spreads the lost actions evenly, whatever pattern the file's lines have.
        let position = fastrand::Rng::with_seed(request.line).usize(..);
        for loss in [Loss::One(position), Loss::All] {
            let outage = Outage { route: of.route, keys, loss };
            if let Some(body) = outage.of(&headers, &request.body, &is_hit) {
                outages.push(Recorded { body, ..request.clone() });
            }
        }
        outages
    }

    fn headers_with(&self, recorded: &HeaderMap) -> HeaderMap {
        let mut headers = recorded.clone();
        headers.extend(self.head.headers.clone());
        headers
    }

    /// The request in both forms. `items` has each item's row.
    pub fn pair(
        &self,
        comparer: &Comparer,
        request: &Recorded,
        mut inspection: Inspection<'_>,
        items: Vec<Option<usize>>,
    ) -> Result<Pair, Error> {
        let is_rejected = inspection.rejection().is_some();
        let has_an_edit = inspection.has_an_edit() && !is_rejected;
        let mut edited = Vec::new();
        for (row, verdict) in items.iter().zip(&inspection.items) {
            if let (Some(row), Some(verdict)) = (row, verdict)
                && has_an_edit
                && verdict.edits()
            {
                edited.push(*row);
            }
        }
        let own =
            request.target.as_ref().and_then(|target| Some(target.path_and_query()?.as_str()));
        let target = comparer.path.as_deref().or(own).or(self.target).ok_or_else(|| {
            Error::Usage("--against: the route's path is a template; give --path".into())
        })?;
        let target: Uri = target
            .parse()
            .map_err(|_| Error::Usage(format!("{target} is not a request's path")))?;
        let original = Call {
            target,
            headers: self.headers_with(&request.headers),
            body: request.body.clone(),
        };
        let mut treated = original.clone();
        inspection.route.head_fields.apply(
            inspection.head_edit,
            &mut treated.headers,
            &mut treated.target,
        );
        inspection.annotate(|name, value| {
            let value = value.as_bytes().try_into();
            treated.headers.insert(name, value.expect("action names have no control characters"));
        });
        if let Some(edit) = inspection.edit.take() {
            treated.body = edit.into_bytes();
        }
        // A bare body has no method of its own.
        let methods = &inspection.route.methods;
        let method = if methods.contains(&request.method) { &request.method } else { &methods[0] };
        Ok(Pair {
            line: request.line,
            method: method.clone(),
            items,
            edited: edited.into_iter().collect(),
            lacks_posteriors: inspection.verdicts().any(|(_, it)| it.state.trips_guard()),
            is_learned: inspection.verdicts().any(|(_, it)| it.rule.policy != Policy::Fixed),
            missing: inspection.missing().into(),
            is_made_up: false,
            stand_ins: request.stand_ins.clone(),
            original,
            treated: if is_rejected { None } else { Some(treated) },
            request: inspection.route.method.as_ref().map(|method| method.input()),
            answer: inspection.route.method.as_ref().map(|method| method.output()),
            decision_field: comparer
                .compare_field
                .clone()
                .or_else(|| Some(inspection.route.decision.as_ref()?.name())),
        })
    }
}
