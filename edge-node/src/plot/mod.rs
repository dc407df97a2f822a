//! The SVG figures of the commands, and the look that they share.

pub(crate) mod array;
pub(crate) mod cleaning;
pub(crate) mod directions;
pub(crate) mod heat;
pub(crate) mod sounds;

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Context;
use plotters::chart::MeshStyle;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use tyto_common::program;

/// A figure, or a panel of one.
pub(crate) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
/// A panel with axes.
pub(crate) type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// For text and axes.
pub(crate) const INK: RGBColor = RGBColor(40, 44, 52);
const GRID: RGBColor = RGBColor(228, 230, 234);
/// Okabe and Ito's colours, which colour-blind readers tell apart.
const SERIES: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

/// The colour of one of several series.
pub(crate) fn colour(index: usize) -> RGBColor {
    SERIES[index % SERIES.len()]
}

pub(crate) fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// The file of a figure. Create it before the work, so that a bad name costs nothing.
pub(crate) struct Figure {
    path: PathBuf,
    file: std::fs::File,
}

impl Figure {
    /// Refuses a name that is not an SVG file's, or that is one of the command's `inputs`.
    pub(crate) fn create(path: &Path, inputs: &[impl AsRef<Path>]) -> anyhow::Result<Self> {
        Ok(Self { path: path.into(), file: program::create_svg(path, inputs)? })
    }

    /// Draws on a white page of `size` pixels, and writes it out.
    pub(crate) fn draw(
        mut self,
        size: (u32, u32),
        draw: impl FnOnce(&Area) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut svg = String::new();
        {
            let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            page.fill(&WHITE)?;
            draw(&page)?;
            page.present()?;
        }
        self.file.write_all(svg.as_bytes()).with_context(|| self.path.display().to_string())
    }
}

/// Draws a title, and leaves room for axes of these ranges.
fn frame<'a, 'b>(area: &'a Area<'b>, title: &str, x: Range<f64>, y: Range<f64>) -> anyhow::Result<Chart<'a, 'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.caption(title, font(18)).margin(10).margin_right(24).x_label_area_size(40).y_label_area_size(60);
    Ok(builder.build_cartesian_2d(x, y)?)
}

/// The look of a grid and its axes.
fn mesh<'a, 'b, 'c>(chart: &'c mut Chart<'a, 'b>) -> MeshStyle<'a, 'c, RangedCoordf64, RangedCoordf64, SVGBackend<'b>> {
    // Rounding hides the error of steps such as 0.1, and adding zero turns -0 into 0.
    let tick = &|value: &f64| ((value * 1e6).round() / 1e6 + 0.0).to_string();
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(INK)
        .label_style(font(14))
        .x_label_formatter(tick)
        .y_label_formatter(tick);
    mesh
}

/// Draws a title, a grid and two axes, each given by its label and range.
pub(crate) fn chart<'a, 'b>(
    area: &'a Area<'b>,
    title: &str,
    (x_label, x_range): (&str, Range<f64>),
    (y_label, y_range): (&str, Range<f64>),
) -> anyhow::Result<Chart<'a, 'b>> {
    let mut chart = frame(area, title, x_range, y_range)?;
    mesh(&mut chart).x_desc(x_label).y_desc(y_label).draw()?;
    Ok(chart)
}
