//! A recording before and after it was cleaned.

use plotters::prelude::*;
use tyto_denoise::Overview;

use super::heat::heat;
use super::{Figure, chart, colour, font};

/// The spectrograms show this much under the loudest cell.
const DEPTH_DB: f32 = 70.0;
const PANEL_PIXELS: u32 = 270;

/// Draws a spectrogram of each named recording, all on one scale, and then their levels together.
pub(crate) fn draw(figure: Figure, recordings: &[(String, Overview)]) -> anyhow::Result<()> {
    let spectrograms: Vec<_> = recordings.iter().map(|(_, overview)| overview.bands_db()).collect();
    let top_db = spectrograms.iter().flatten().flatten().fold(-100.0, |top: f32, &level| top.max(level));
    let column_s = recordings[0].1.column_s();
    let time = || ("time (s)", 0.0..column_s * spectrograms[0].len().max(1) as f64);
    figure.draw((1000, PANEL_PIXELS * (recordings.len() as u32 + 1)), |page| {
        let panels = page.split_evenly((recordings.len() + 1, 1));
        for (((name, overview), spectrogram), panel) in recordings.iter().zip(&spectrograms).zip(&panels) {
            let title = format!("{name} (white to black: {:.0} to {top_db:.0} dB)", top_db - DEPTH_DB);
            let mut chart = chart(panel, &title, time(), ("frequency (kHz)", 0.0..overview.top_hz() / 1000.0))?;
            heat(&mut chart, spectrogram, top_db - DEPTH_DB..top_db)?;
        }
        let levels: Vec<_> = recordings.iter().map(|(_, overview)| overview.levels_db()).collect();
        let most_db = f64::from(levels.iter().flatten().fold(-100.0, |top: f32, &level| top.max(level))) + 5.0;
        let least_db = most_db - f64::from(DEPTH_DB);
        let mut chart = chart(&panels[recordings.len()], "Level", time(), ("dB re full scale", least_db..most_db))?;
        for (index, ((name, _), levels)) in recordings.iter().zip(levels).enumerate() {
            let point = |(column, level)| ((column as f64 + 0.5) * column_s, f64::from(level).max(least_db));
            let line = LineSeries::new(levels.into_iter().enumerate().map(point), colour(index).stroke_width(2));
            let key = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour(index).stroke_width(2));
            chart.draw_series(line)?.label(name).legend(key);
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::LowerRight)
            .label_font(font(14))
            .background_style(WHITE.mix(0.8))
            .draw()?;
        Ok(())
    })
}
