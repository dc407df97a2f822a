//! Heat maps, such as spectrograms.

use std::ops::Range;

use plotters::prelude::*;

use super::{Area, Chart, frame, mesh};

/// From the lowest value to the highest. They grow steadily darker, so that they print in grey too.
const STOPS: [[f32; 3]; 5] =
    [[255.0, 255.0, 255.0], [250.0, 215.0, 130.0], [225.0, 110.0, 70.0], [120.0, 40.0, 110.0], [15.0, 10.0, 40.0]];
/// Neighbours of one shade are drawn as one, which keeps the file small.
const SHADES: usize = 20;

fn shade_colour(shade: usize) -> RGBColor {
    let place = (shade * (STOPS.len() - 1)) as f32 / SHADES as f32;
    let stop = (place as usize).min(STOPS.len() - 2);
    let (from, to) = (STOPS[stop], STOPS[stop + 1]);
    let [red, green, blue] = std::array::from_fn(|part| from[part] + (to[part] - from[part]) * (place - stop as f32));
    RGBColor(red as u8, green as u8, blue as u8)
}

/// Fills a chart with columns of cells, each from the bottom up. Values at or under the start of `range` stay blank.
pub(crate) fn heat(chart: &mut Chart, columns: &[Vec<f32>], range: Range<f32>) -> anyhow::Result<()> {
    let shade =
        |value: &f32| (((value - range.start) / (range.end - range.start) * SHADES as f32) as usize).min(SHADES);
    let along =
        |axis: Range<f64>, index: usize, of: usize| axis.start + (axis.end - axis.start) * index as f64 / of as f64;
    for (index, column) in columns.iter().enumerate() {
        let [left, right] = [index, index + 1].map(|index| along(chart.x_range(), index, columns.len()));
        let mut row = 0;
        for run in column.chunk_by(|a, b| shade(a) == shade(b)) {
            let [bottom, top] = [row, row + run.len()].map(|row| along(chart.y_range(), row, column.len()));
            if shade(&run[0]) > 0 {
                let cell = Rectangle::new([(left, top), (right, bottom)], shade_colour(shade(&run[0])).filled());
                chart.plotting_area().draw(&cell)?;
            }
            row += run.len();
        }
    }
    Ok(())
}

/// Draws the key to the colours of a heat map, in an area as high as the map's.
pub(crate) fn scale(area: &Area, unit: &str, range: Range<f32>) -> anyhow::Result<()> {
    let area = area.margin(0, 0, 0, 55);
    let mut chart = frame(&area, " ", 0.0..1.0, range.start.into()..range.end.into())?;
    mesh(&mut chart).disable_mesh().x_labels(0).y_labels(5).y_desc(unit).draw()?;
    let value = |shade| range.start + (range.end - range.start) * (shade as f32 + 0.5) / SHADES as f32;
    heat(&mut chart, &[(0..SHADES).map(value).collect()], range)
}
