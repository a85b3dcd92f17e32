//! The test by which the safeguard and the proof tell a real difference from chance.

/// Takes two groups, each as its counts of yes and of no. Gives how much better a rate for each
/// group explains them than one rate for both does, which is half of the G-test's statistic. Groups
/// that do not differ pass `x` with a chance of less than about `exp(-x)`.
pub fn log_likelihood_ratio(first: [u32; 2], second: [u32; 2]) -> f64 {
    let log_likelihood = |counts: [u32; 2]| {
        let all = f64::from(counts[0]) + f64::from(counts[1]);
        let counts = counts.into_iter().filter(|&count| count > 0).map(f64::from);
        counts.map(|count| count * (count / all).ln()).sum::<f64>()
    };
    let both = [first[0] + second[0], first[1] + second[1]];
    log_likelihood(first) + log_likelihood(second) - log_likelihood(both)
}
