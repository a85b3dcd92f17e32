//! The tests by which the safeguard and the proof tell a real difference from chance.

use std::f64::consts::PI;

use libm::lgamma;

/// How often something did and did not happen in one group.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub yes: u32,
    pub no: u32,
}

impl Counts {
    pub fn add(&mut self, happened: bool) {
        if happened {
            self.yes = self.yes.saturating_add(1);
        } else {
            self.no = self.no.saturating_add(1);
        }
    }

    pub fn total(self) -> u32 {
        self.yes.saturating_add(self.no)
    }

    /// The share of `yes`. It is 0 in an empty group.
    pub fn share(self) -> f64 {
        f64::from(self.yes) / f64::from(self.total().max(1))
    }

    /// The upper end of Wilson's interval for the true share, at this many standard deviations.
    pub fn upper_bound(self, deviations: f64) -> f64 {
        let total = f64::from(self.total());
        let yes = f64::from(self.yes);
        let squared = deviations * deviations;
        let spread = (yes * (1.0 - self.share()) + squared / 4.0).sqrt();
        (yes + squared / 2.0 + deviations * spread) / (total + squared)
    }

    fn plus(self, other: Self) -> Self {
        Self { yes: self.yes.saturating_add(other.yes), no: self.no.saturating_add(other.no) }
    }

    /// The log of the chance of these results under the one rate that fits them best.
    fn best_log_likelihood(self) -> f64 {
        let mut sum = 0.0;
        for count in [self.yes, self.no] {
            if count > 0 {
                sum += f64::from(count) * (f64::from(count) / f64::from(self.total())).ln();
            }
        }
        sum
    }

    /// The log of the chance of these results under an unknown rate. With equal weights, that rate
    /// is 0, is 1, or is drawn from Jeffreys' prior. The two extremes get weights of their own,
    /// because software tends to fail always or never.
    fn average_log_likelihood(self) -> f64 {
        let yes = f64::from(self.yes);
        let no = f64::from(self.no);
        let jeffreys = lgamma(yes + 0.5) + lgamma(no + 0.5) - lgamma(yes + no + 1.0) - PI.ln();
        let extremes = u8::from(self.yes == 0) + u8::from(self.no == 0);
        if extremes == 0 {
            jeffreys - 3_f64.ln()
        } else {
            ((jeffreys.exp() + f64::from(extremes)) / 3.0).ln()
        }
    }
}

/// How many times better two separate rates explain these groups than any one rate does.
///
/// This may be asked after every new result. If the groups do not differ, the chance that it ever
/// reaches `x` is at most `1 / x`, by Ville's inequality. Where a fair coin chooses each result's
/// group, that holds even while the common rate changes over time.
pub fn evidence_of_difference(first: Counts, second: Counts) -> f64 {
    let separate = first.average_log_likelihood() + second.average_log_likelihood();
    (separate - first.plus(second).best_log_likelihood()).exp()
}

/// How many more `yes` the first of two groups has than its size would lead one to expect.
#[derive(Debug, Clone, Copy)]
pub struct Excess {
    count: f64,
    variance: f64,
}

impl Excess {
    pub fn of(first: Counts, second: Counts) -> Self {
        let both = first.plus(second);
        let first_size = f64::from(first.total());
        let share_of_second = f64::from(second.total()) / f64::from(both.total().max(1));
        Self {
            count: f64::from(first.yes) - first_size * both.share(),
            variance: first_size * share_of_second * both.share() * (1.0 - both.share()),
        }
    }

    pub fn is_above(self, deviations: f64) -> bool {
        self.count > deviations * self.variance.sqrt()
    }

    /// About how many times better equal odds explain the groups than odds that are `factor` times
    /// as high in the first. This is Whitehead's approximation.
    pub fn evidence_against_factor(self, factor: f64) -> f64 {
        let log_factor = factor.ln();
        (log_factor * log_factor * self.variance / 2.0 - log_factor * self.count).exp()
    }
}

/// The largest difference between two true shares that is inside their 95% interval, which is
/// Agresti and Caffo's.
pub fn largest_plausible_difference(first: Counts, second: Counts) -> f64 {
    let padding = Counts { yes: 1, no: 1 };
    let first = first.plus(padding);
    let second = second.plus(padding);
    let variance = |group: Counts| group.share() * (1.0 - group.share()) / f64::from(group.total());
    let margin = 1.96 * (variance(first) + variance(second)).sqrt();
    ((first.share() - second.share()).abs() + margin).min(1.0)
}

/// Pearson's test of whether two groups take some values equally often. Each row has one value's
/// count in each group. It keeps its rate of false results only if it is asked once.
///
/// `deviations` gives that rate as the upper tail of a normal distribution, so 3.1 is 1 in 1,000.
pub fn distributions_differ(rows: &[[u32; 2]], deviations: f64) -> bool {
    let sizes = [0, 1].map(|group| rows.iter().map(|row| f64::from(row[group])).sum::<f64>());
    let mut statistic = 0.0;
    let mut values = 0;
    for row in rows.iter().filter(|row| row[0] + row[1] > 0) {
        let share = f64::from(row[0] + row[1]) / (sizes[0] + sizes[1]);
        for (&count, size) in row.iter().zip(sizes) {
            statistic += (f64::from(count) - share * size).powi(2) / (share * size);
        }
        values += 1;
    }
    if values < 2 || sizes.contains(&0.0) {
        return false;
    }
    // By Wilson and Hilferty, the cube root of a chi-squared value is nearly normal.
    let freedom = f64::from(values - 1);
    let variance = 2.0 / (9.0 * freedom);
    (statistic / freedom).cbrt() > 1.0 - variance + deviations * variance.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_that_do_not_differ_rarely_give_evidence_even_while_their_rate_swings() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut false_results = 0;
        for _ in 0..1000 {
            let mut groups = [Counts::default(); 2];
            for step in 0..300 {
                let rate = if step / 10 % 2 == 0 { 0.9 } else { 0.05 };
                groups[usize::from(random.bool())].add(random.f64() < rate);
                if evidence_of_difference(groups[0], groups[1]) >= 20.0 {
                    false_results += 1;
                    break;
                }
            }
        }
        assert!(false_results <= 1000 / 20, "{false_results}");
    }

    #[test]
    fn one_group_alone_is_no_evidence() {
        assert!(evidence_of_difference(Counts { yes: 500, no: 0 }, Counts::default()) < 1.0);
    }

    #[test]
    fn pearsons_test_agrees_with_the_chi_squared_table() {
        // The statistics are 10.24 and 12.96, around the value of 10.83 for 1 in 1,000.
        assert!(!distributions_differ(&[[116, 84], [84, 116]], 3.09));
        assert!(distributions_differ(&[[118, 82], [82, 118]], 3.09));
        assert!(!distributions_differ(&[[200, 190], [0, 0]], 3.09));
    }
}
