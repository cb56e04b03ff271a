//! Summarises and prints numbers.

/// Interpolates between the two nearest figures. With none it is NaN, and so is all that follows
/// from it.
pub fn quantile(share: f64, figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(figures);
    sorted.sort_by(f64::total_cmp);
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let place = (share * (sorted.len() + 1) as f64 - 1.0).clamp(0.0, last as f64);
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    quantile(0.5, figures)
}

/// With commas between thousands.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_is_the_middle_figure_or_between_the_middle_two() {
        assert_eq!(median([7.0]), 7.0);
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), 3.0);
        assert!(median([]).is_nan());
    }

    #[test]
    fn a_high_quantile_stays_within_the_figures() {
        assert_eq!(quantile(0.99, (1..=199).map(f64::from)), 198.0);
        assert_eq!(quantile(0.99, [1.0, 2.0]), 2.0);
    }

    #[test]
    fn thousands_keep_their_zeros() {
        assert_eq!([0, 999, 1_000_020].map(grouped), ["0", "999", "1,000,020"]);
    }
}
