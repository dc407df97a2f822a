//! An array seen from above.

use plotters::prelude::*;
use tyto_common::array::Array;

use super::{Figure, chart, colour, font};
use crate::array_command::{centred_mm, reach_mm};

/// With the chart's margins and title, this leaves a square.
const SIZE: (u32, u32) = (640, 629);

pub(crate) fn draw(figure: Figure, title: &str, array: &Array) -> anyhow::Result<()> {
    let places = centred_mm(array);
    let reach = reach_mm(&places);
    figure.draw(SIZE, |page| {
        let range = -1.7 * reach..1.7 * reach;
        let chart = chart(page, title, ("x, mm from the centre", range.clone()), ("y, mm from the centre", range))?;
        let area = chart.plotting_area();
        for (label, x, y) in [("0°", 1.0, 0.0), ("90°", 0.0, 1.0)] {
            let at = |along: f64, across: f64| ((along * x - across * y) * reach, (along * y + across * x) * reach);
            area.draw(&PathElement::new([at(0.0, 0.0), at(1.4, 0.0)], colour(1).stroke_width(2)))?;
            area.draw(&Polygon::new([at(1.5, 0.0), at(1.38, 0.05), at(1.38, -0.05)], colour(1)))?;
            area.draw(&(EmptyElement::at(at(1.45, 0.0)) + Text::new(label, (8, -20), font(18).color(&colour(1)))))?;
        }
        for (microphone, &[x, y, _]) in array.microphones().iter().zip(&places) {
            let dot = EmptyElement::at((x, y)) + Circle::new((0, 0), 7, colour(0).filled());
            area.draw(&(dot + Text::new(microphone.channel.to_string(), (9, -19), font(18))))?;
        }
        Ok(())
    })
}
