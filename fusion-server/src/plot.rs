//! `replay --plot`: a map of the nodes and the tracks, with their 95% ellipses.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use plotters::prelude::*;
use tyto_common::program;
use tyto_common::report::Name;
use tyto_common::site::Site;
use tyto_common::track::{Fix, Track};

const PAGE: (u32, u32) = (900, 900);
/// The room for axis labels, which leaves a square for the map.
const AXES: u32 = 60;
/// The 95% ellipse in standard deviations: the root of -2 ln 0.05.
const ELLIPSE_95: f64 = 2.4477;
/// A track's line is thinned to no more points than this, and has about this many ellipses.
const MOST_POINTS: usize = 400;
const ELLIPSES: usize = 10;
/// Past this many nodes or tracks, names and ellipses would hide the map.
const MOST_NAMED: usize = 60;

#[derive(Default)]
struct Line {
    /// One in every two to the power of `halvings` rows.
    fixes: Vec<Fix>,
    halvings: u32,
    rows: usize,
    last: Fix,
    label: Option<Name>,
}

/// Gathers tracks in bounded memory each, and then draws them.
pub(crate) struct Plot {
    path: PathBuf,
    file: File,
    lines: BTreeMap<u64, Line>,
}

impl Plot {
    pub(crate) fn create(path: &Path, inputs: &[PathBuf]) -> anyhow::Result<Self> {
        Ok(Self { path: path.into(), file: program::create_svg(path, inputs)?, lines: BTreeMap::new() })
    }

    pub(crate) fn add(&mut self, track: &Track) {
        let line = self.lines.entry(track.id).or_default();
        if line.rows.trailing_zeros() >= line.halvings {
            line.fixes.push(track.fix);
        }
        if line.fixes.len() > MOST_POINTS {
            line.fixes = line.fixes.iter().step_by(2).copied().collect();
            line.halvings += 1;
        }
        line.rows += 1;
        (line.last, line.label) = (track.fix, track.label.as_ref().map(|label| label.name.clone()));
    }

    pub(crate) fn finish(mut self, site: &Site) -> anyhow::Result<()> {
        let mut svg = String::new();
        self.draw(site, &SVGBackend::with_string(&mut svg, PAGE).into_drawing_area())?;
        self.file.write_all(svg.as_bytes()).with_context(|| self.path.display().to_string())
    }

    fn draw(&self, site: &Site, page: &DrawingArea<SVGBackend, plotters::coord::Shift>) -> anyhow::Result<()> {
        let fixes = self.lines.values().flat_map(|line| &line.fixes);
        let places = site.nodes.iter().map(|node| node.position_m).chain(fixes.map(|fix| fix.position_m));
        let [x, y] = [0, 1].map(|axis| {
            places
                .clone()
                .fold((f64::MAX, f64::MIN), |(low, high), place| (low.min(place[axis]), high.max(place[axis])))
        });
        let half_m = 0.58 * (x.1 - x.0).max(y.1 - y.0).max(1.0);
        let [x, y] = [x, y].map(|(low, high)| low.midpoint(high) - half_m..low.midpoint(high) + half_m);
        page.fill(&WHITE)?;
        let mut map =
            ChartBuilder::on(page).margin(20).set_left_and_bottom_label_area_size(AXES).build_cartesian_2d(x, y)?;
        let font = ("sans-serif", 15).into_font();
        let mut grid = map.configure_mesh();
        grid.max_light_lines(0).bold_line_style(BLACK.mix(0.08)).label_style(font.clone());
        grid.x_desc("east (m)").y_desc("north (m)").draw()?;
        let canvas = map.plotting_area();
        let flat = |[x_m, y_m, _]: [f64; 3]| (x_m, y_m);
        for (index, (id, line)) in self.lines.iter().enumerate() {
            // The golden angle keeps successive hues far apart.
            let colour = HSLColor((0.58 + 0.382 * index as f64).fract(), 0.75, 0.38);
            let points: Vec<_> = line.fixes.iter().chain([&line.last]).map(|fix| flat(fix.position_m)).collect();
            canvas.draw(&PathElement::new(points, colour.stroke_width(2)))?;
            if self.lines.len() <= MOST_NAMED {
                for fix in line.fixes.iter().rev().step_by(line.fixes.len().div_ceil(ELLIPSES)) {
                    canvas.draw(&Polygon::new(ellipse(fix), colour.mix(0.16)))?;
                }
                let name = format!("{id} {}", line.label.as_deref().unwrap_or_default());
                let end = EmptyElement::at(flat(line.last.position_m)) + Circle::new((0, 0), 4, colour.filled());
                canvas.draw(&(end + Text::new(name, (7, -16), font.color(&colour))))?;
            }
        }
        let is_crowded = site.nodes.len() > MOST_NAMED;
        for node in &site.nodes {
            canvas.draw(&TriangleMarker::new(flat(node.position_m), if is_crowded { 3 } else { 8 }, BLACK.filled()))?;
            if !is_crowded {
                let name = Text::new(node.name.to_string(), (9, 6), font.clone());
                canvas.draw(&(EmptyElement::at(flat(node.position_m)) + name))?;
            }
        }
        Ok(page.present()?)
    }
}

fn ellipse(fix: &Fix) -> Vec<(f64, f64)> {
    let sigma_x_m = fix.var_x_m2.sqrt();
    let shear_m = fix.cov_xy_m2 / sigma_x_m;
    let rest_m = (fix.var_y_m2 - shear_m * shear_m).max(0.0).sqrt();
    let corner = |index: u8| {
        let (sin, cos) = (TAU * f64::from(index) / 36.0).sin_cos();
        let [x_m, y_m, _] = fix.position_m;
        (x_m + ELLIPSE_95 * sigma_x_m * cos, y_m + ELLIPSE_95 * (shear_m * cos + rest_m * sin))
    };
    (0..36).map(corner).collect()
}
