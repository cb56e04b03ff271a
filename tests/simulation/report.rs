//! The table that the simulation prints.

pub struct Row {
    pub case: String,
    pub bound: String,
    pub measured: String,
    pub holds: bool,
}

/// The figure of each client of one case, with the client's description.
pub type Figures = Vec<(f64, String)>;

/// The row for the largest of `figures`.
pub fn at_most(case: &str, bound: f64, unit: &str, figures: Figures) -> Row {
    let worst = figures.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).expect("a case has clients");
    row(case, format!("at most {bound}{unit}"), worst.0 <= bound, unit, worst)
}

/// The row for the smallest of `figures`.
pub fn at_least(case: &str, bound: f64, unit: &str, figures: Figures) -> Row {
    let worst = figures.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("a case has clients");
    row(case, format!("at least {bound}{unit}"), worst.0 >= bound, unit, worst)
}

pub fn only(figure: f64) -> Figures {
    vec![(figure, String::new())]
}

fn row(case: &str, bound: String, holds: bool, unit: &str, (figure, client): (f64, String)) -> Row {
    let figure = (figure * 100.0).round() / 100.0 + 0.0;
    let client =
        if client.is_empty() || figure == 0.0 { String::new() } else { format!(" ({client})") };
    Row { case: case.to_owned(), bound, measured: format!("{figure}{unit}{client}"), holds }
}
