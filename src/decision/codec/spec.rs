//! All that the scanners and the writers know about a route. It is made once, from the config.

use super::format::Encoded;
use super::layout::Layout;
use super::shape::{Form, Priors, Shape};
use super::tree::Keys;
use super::values::{Readings, Values};
use crate::decision::policy::{Entries, MAX_ACTIONS, Rules};

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    /// The items of a batch, and the candidates of each.
    pub items: usize,
    /// The bytes that the edits of one body may add.
    pub growth: usize,
}

impl Bounds {
    /// The places in one body where a named field could be added or dropped.
    pub fn edit_sites(self) -> usize {
        self.items.saturating_mul(64)
    }
}

#[derive(Debug)]
pub struct Spec {
    pub keys: Keys,
    pub form: Form,
    pub priors: Priors,
    /// The values of the defaults, by the table and then by the field.
    pub defaults: Vec<Vec<Encoded>>,
    /// Absent while no value inside an entry is checked.
    pub values: Option<Values>,
    pub bounds: Bounds,
}

impl Spec {
    pub fn new(
        layout: &Layout,
        form: Form,
        priors: Priors,
        defaults: Vec<Vec<Encoded>>,
        values: Option<Values>,
        bounds: Bounds,
    ) -> Self {
        Self { keys: Keys::new(layout), form, priors, defaults, values, bounds }
    }

    /// Room for the values of one entry.
    pub fn no_readings(&self) -> Readings {
        match &self.values {
            Some(values) => values.unread(),
            None => Readings::new(),
        }
    }

    /// Has the values of one entry checked. An action that the route does not know has no checks.
    pub fn assess(
        &self,
        action: Option<usize>,
        readings: &Readings,
        rules: &Rules,
        entries: &mut Entries,
    ) {
        if let (Some(values), Some(action)) = (&self.values, action) {
            let assessment = rules.checks.assess(action, |node| values.reading(node, readings));
            entries.add_assessment(assessment, !matches!(self.form.shape, Shape::Map));
        }
    }

    /// How many of a column's values are kept for the checks.
    pub fn column_room(&self) -> usize {
        let in_a_row = self.bounds.items.max(MAX_ACTIONS);
        match (&self.values, &self.form.shape) {
            (None, _) => 0,
            (Some(_), Shape::Tensors(..)) => in_a_row.saturating_mul(self.bounds.items),
            (Some(_), _) => in_a_row,
        }
    }
}
