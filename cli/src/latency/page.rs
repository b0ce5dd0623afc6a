//! The results as one HTML file, which needs no script and no other file.

use minijinja::{Environment, Value, context};

use super::plots;
use super::report::Report;
use crate::failure::Failure;

/// The page. The template's name makes it escape every value but the plots, which hold no user's text.
pub fn render(report: &Report<'_>) -> Result<String, Failure> {
    let unwritten =
        |error: &dyn std::error::Error| Failure::Input(format!("cannot make the report: {error}"));
    let measurement = &report.round_trips.measurement;
    let plots =
        plots::all(measurement, report.options.deadline_us).map_err(|error| unwritten(&*error))?;
    let plots = plots.into_iter().map(|plot| {
        context! { title => plot.title, legend => plot.legend, svg => Value::from_safe_string(plot.svg) }
    });
    let values = context! {
        version => env!("CARGO_PKG_VERSION"),
        device => report.device,
        work => report.work.description,
        verdict => report.verdict().map_or_else(|it| Some(it.to_string()), |()| report.misses()),
        has_failed => report.verdict().is_err(),
        fields => report.fields(),
        plots => Vec::from_iter(plots),
        findings => report.findings,
    };
    let page = Environment::new().render_named_str("page.html", include_str!("page.html"), values);
    page.map_err(|error| unwritten(&error))
}
