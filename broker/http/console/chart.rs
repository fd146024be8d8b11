//! Charts of rates and depths. The style sheet gives their text and grid the theme's colours.

use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use super::widgets::{card, grouped, per_second};
use crate::http::history::{Flow, INTERVAL, Point};

const SIZE: (u32, u32) = (540, 190);
const TEAL: RGBColor = RGBColor(0x14, 0xa3, 0x8f);
const SKY: RGBColor = RGBColor(0x4c, 0x86, 0xf5);
const VIOLET: RGBColor = RGBColor(0xa5, 0x7c, 0xf0);
const AMBER: RGBColor = RGBColor(0xe3, 0x9b, 0x1b);
const CORAL: RGBColor = RGBColor(0xe8, 0x5c, 0x51);

struct Line {
    label: &'static str,
    colour: RGBColor,
    /// Newest first.
    values: Vec<f64>,
    /// What the legend shows.
    latest: String,
}

/// `series` is newest first. The depths are given as they are now, which is later than its first point.
pub fn charts(series: &[Point], ready: u64, unacknowledged: u64) -> Markup {
    let rate = |(label, colour, flow)| {
        let values: Vec<_> = series.iter().map(|point| point.rate(flow)).collect();
        Line { label, colour, latest: per_second(values.first().copied().unwrap_or_default()), values }
    };
    let depth = |label, colour, now: u64, of: fn(&Point) -> u64| {
        let values = [now].into_iter().chain(series.iter().skip(1).map(of)).map(|depth| depth as f64).collect();
        Line { label, colour, values, latest: grouped(now) }
    };
    let rates = [
        ("In", TEAL, Flow::Published),
        ("Delivered", SKY, Flow::Delivered),
        ("Acked", VIOLET, Flow::Acknowledged),
        ("Died", CORAL, Flow::Died),
    ];
    let depths = [
        depth("Ready", AMBER, ready, |point| point.ready),
        depth("Unacked", SKY, unacknowledged, |point| point.unacknowledged),
    ];
    html! { div.columns { (chart("Message rates", &rates.map(rate))) (chart("Queued messages", &depths)) } }
}

fn chart(title: &str, lines: &[Line]) -> Markup {
    let mut svg = String::new();
    let drawn = plot(&mut svg, lines);
    let body = html! {
        // It holds nothing but numbers and our own labels.
        div.chart aria-hidden="true" { @if drawn.is_ok() { (PreEscaped(svg)) } }
        ul.legend {
            @for Line { label, colour: RGBColor(red, green, blue), latest, .. } in lines {
                li {
                    svg viewBox="0 0 2 2" aria-hidden="true" { circle cx="1" cy="1" r="1" fill={"rgb(" (red) "," (green) "," (blue) ")"} {} }
                    (label) b { (latest) }
                }
            }
        }
    };
    card(title, html! {}, body)
}

fn plot(svg: &mut String, lines: &[Line]) -> Result<(), Box<dyn std::error::Error>> {
    let minutes_ago = |index: usize| index as f64 * INTERVAL.as_secs_f64() / 60.0;
    let oldest = minutes_ago(lines.iter().map(|line| line.values.len()).max().unwrap_or(0).saturating_sub(1));
    let minutes = oldest.max(2.0);
    let top = lines.iter().flat_map(|line| &line.values).copied().fold(4.0, f64::max) * 1.1;

    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_top(10)
        .margin_right(18)
        .x_label_area_size(24)
        .y_label_area_size(44)
        .build_cartesian_2d(-minutes..0.0, 0.0..top)?;
    (chart.configure_mesh().disable_x_mesh().max_light_lines(0).axis_style(TRANSPARENT))
        .label_style(("sans-serif", 16))
        .x_labels(6)
        .y_labels(5)
        .x_label_formatter(&|x| time_label(-x))
        .y_label_formatter(&|y| short(*y))
        .draw()?;
    for (place, line) in lines.iter().enumerate().rev().filter(|(_, line)| line.values.iter().any(|value| *value > 0.0))
    {
        let points = || line.values.iter().enumerate().map(|(index, value)| (-minutes_ago(index), *value));
        if place == 0 {
            chart.draw_series(AreaSeries::new(points(), 0.0, line.colour.mix(0.1)))?;
        }
        chart.draw_series(LineSeries::new(points(), line.colour.stroke_width(2)))?;
        chart.draw_series(points().take(1).map(|now| Circle::new(now, 3, line.colour.filled())))?;
    }
    Ok(area.present()?)
}

fn time_label(minutes_ago: f64) -> String {
    match (minutes_ago * 60.0).round() as u64 {
        0 => "now".into(),
        seconds if seconds % 60 == 0 => format!("−{}m", seconds / 60),
        seconds => format!("−{seconds}s"),
    }
}

fn short(number: f64) -> String {
    let (unit, suffix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| number >= *unit).unwrap_or((1.0, ""));
    format!("{}{suffix}", (number / unit * 10.0).round() / 10.0)
}
