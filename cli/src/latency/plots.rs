//! The report's plots, as SVG.

use std::error::Error;
use std::time::Duration;

use deltastep_latency::{Measurement, Span, Unit};
use plotters::prelude::*;

use super::report::microseconds;

const SIZE: (u32, u32) = (900, 280);

/// They can be told apart with the common kinds of colour blindness.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(90, 90, 90),
];
const DEADLINE_COLOUR: RGBColor = RGBColor(200, 30, 30);

/// A drawing, and the text that goes with it.
pub struct Plot {
    pub title: &'static str,
    /// Each line's name and its colour in CSS.
    pub legend: Vec<(String, String)>,
    pub svg: String,
}

struct Line {
    name: String,
    colour: RGBColor,
    points: Vec<(f64, f64)>,
}

/// What an axis shows: its name, and the label at a coordinate.
type Axis = (&'static str, fn(&f64) -> String);

const SECONDS: Axis = ("seconds", |&seconds| plain(seconds));

/// Latencies are drawn by their logarithm, so that a stall does not flatten the rest.
const LATENCY: Axis = ("µs", |&power| plain(10f64.powf(power)));

/// At x, one step in 10ˣ is slower.
const PERCENTILE: Axis = ("percentile", |&nines| {
    format!("{:.*}", (nines.ceil() as usize).saturating_sub(2), 100.0 - 10f64.powf(2.0 - nines))
});

/// The percentiles, the timeline, and whatever the sensors showed.
pub fn all(
    measurement: &Measurement,
    deadline: Option<Duration>,
) -> Result<Vec<Plot>, Box<dyn Error>> {
    let height = |us: f64| us.max(1e-3).log10();
    let with_deadline = |mut lines: Vec<Line>| {
        let end = lines[0].points.last().map_or(0.0, |point| point.0);
        lines.extend(deadline.map(|deadline| Line {
            name: "deadline".into(),
            colour: DEADLINE_COLOUR,
            points: [0.0, end].map(|x| (x, height(microseconds(deadline)))).into(),
        }));
        lines
    };

    let most_nines = (measurement.steps as f64).log10().ceil().max(1.0);
    let curve = (0..=300).map(|point| f64::from(point) / 300.0 * most_nines).map(|nines| {
        let share = if nines < most_nines { 1.0 - 10f64.powf(-nines) } else { 1.0 };
        (nines, height(measurement.timings.quantile_us(share)))
    });
    let over_time = |latency: fn(&Span) -> Duration| {
        let spans = measurement.timeline.iter();
        spans.map(|span| (span.start.as_secs_f64(), height(microseconds(latency(span))))).collect()
    };
    let mean = |span: &Span| span.total.div_f64(span.steps as f64);
    let percentiles = lines([("round trip".into(), curve.collect())]);
    let timeline =
        lines([("longest".into(), over_time(|span| span.max)), ("mean".into(), over_time(mean))]);
    let mut plots = vec![
        draw("Percentiles", [PERCENTILE, LATENCY], &with_deadline(percentiles))?,
        draw("Timeline", [SECONDS, LATENCY], &with_deadline(timeline))?,
    ];

    for (title, unit, name) in
        [("Temperatures", Unit::Celsius, "°C"), ("Clocks", Unit::Megahertz, "MHz")]
    {
        let sensors =
            measurement.sensors.iter().filter(|sensor| sensor.unit == unit).map(|sensor| {
                let points = sensor.samples.iter().map(|&(at, value)| (at.as_secs_f64(), value));
                (sensor.name.clone(), points.collect())
            });
        let sensors = lines(sensors);
        if !sensors.is_empty() {
            plots.push(draw(title, [SECONDS, (name, |&value| plain(value))], &sensors)?);
        }
    }
    Ok(plots)
}

fn lines(series: impl IntoIterator<Item = (String, Vec<(f64, f64)>)>) -> Vec<Line> {
    let coloured = series.into_iter().zip(COLOURS.into_iter().cycle());
    coloured.map(|((name, points), colour)| Line { name, colour, points }).collect()
}

fn draw(title: &'static str, [x, y]: [Axis; 2], lines: &[Line]) -> Result<Plot, Box<dyn Error>> {
    let points = || lines.iter().flat_map(|line| &line.points);
    let right = points().map(|point| point.0).fold(1e-6, f64::max);
    let (low, high) =
        points().fold((f64::MAX, f64::MIN), |(low, high), it| (low.min(it.1), high.max(it.1)));
    let margin = (0.06 * (high - low)).max(0.02 * high.abs()).max(0.02);

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(36)
            .x_label_area_size(42)
            .y_label_area_size(72)
            .build_cartesian_2d(0.0..right, low - margin..high + margin)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .label_style(("sans-serif", 16))
            .x_labels(if x.0 == PERCENTILE.0 { right as usize + 1 } else { 8 })
            .y_labels(6)
            .x_desc(x.0)
            .y_desc(y.0)
            .x_label_formatter(&x.1)
            .y_label_formatter(&y.1)
            .draw()?;
        for Line { colour, points, .. } in lines {
            let series = LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2));
            chart.draw_series(series.point_size(if points.len() == 1 { 3 } else { 0 }))?;
        }
        area.present()?;
    }
    let key = |Line { name, colour: RGBColor(r, g, b), .. }: &Line| {
        (name.clone(), format!("rgb({r},{g},{b})"))
    };
    Ok(Plot { title, legend: lines.iter().map(key).collect(), svg })
}

/// To three digits or to a whole number, without an exponent or trailing zeros.
fn plain(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_read_as_plain_numbers() {
        assert_eq!(
            [0.0, 1.0, 2.0, 4.0].map(|nines| PERCENTILE.1(&nines)),
            ["0", "90", "99", "99.99"]
        );
        assert_eq!(
            [0.0, 0.25, 31.62, 1000.0, 31622.8].map(plain),
            ["0", "0.25", "31.6", "1000", "31623"]
        );
    }
}
