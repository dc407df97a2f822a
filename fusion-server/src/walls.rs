//! The `[[wall]]` tables of the configuration file.

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use tyto_common::geo::{Anchor, LatLon};
use tyto_locate::Wall;

/// Each node ranks all the walls whenever the site changes.
const MAX_WALLS: usize = 10_000;

/// A wall's two ends, each in site metres or as latitude and longitude.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WallEnds {
    from_m: Option<[f64; 2]>,
    to_m: Option<[f64; 2]>,
    from_lat_lon: Option<[f64; 2]>,
    to_lat_lon: Option<[f64; 2]>,
}

impl WallEnds {
    fn wall(&self, anchor: Option<Anchor>) -> anyhow::Result<Wall> {
        let end = |name: &str, metres: Option<[f64; 2]>, degrees: Option<[f64; 2]>| match (metres, degrees) {
            (Some(metres), None) => Ok(metres),
            (None, Some([latitude_deg, longitude_deg])) => {
                ensure!(f64::abs(latitude_deg) <= 90.0, "{name}_lat_lon has a latitude of {latitude_deg}");
                let anchor = anchor.with_context(|| format!("{name}_lat_lon needs a nodes file with latitudes"))?;
                Ok(anchor.to_site_m(LatLon { latitude_deg, longitude_deg }))
            }
            _ => bail!("give either {name}_m or {name}_lat_lon"),
        };
        let (from_m, to_m) = (end("from", self.from_m, self.from_lat_lon)?, end("to", self.to_m, self.to_lat_lon)?);
        Wall::new(from_m, to_m).map_err(|cause| anyhow!(cause))
    }
}

pub(crate) fn resolve(walls: &[WallEnds], anchor: Option<Anchor>) -> anyhow::Result<Vec<Wall>> {
    ensure!(walls.len() <= MAX_WALLS, "{} walls are listed, and the limit is {MAX_WALLS}", walls.len());
    walls.iter().zip(1..).map(|(ends, number)| ends.wall(anchor).with_context(|| format!("wall {number}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_are_metres_or_degrees_and_mistakes_are_named() {
        let anchor = Anchor { place: LatLon { latitude_deg: 45.0, longitude_deg: 7.0 }, position_m: [0.0; 3] };
        let walls = [WallEnds { from_m: Some([0.0, 50.0]), to_lat_lon: Some([45.0, 7.001]), ..WallEnds::default() }];
        let east_m = anchor.to_site_m(LatLon { latitude_deg: 45.0, longitude_deg: 7.001 });
        assert_eq!(resolve(&walls, Some(anchor)).unwrap(), [Wall::new([0.0, 50.0], east_m).unwrap()]);
        let error = |walls| format!("{:#}", resolve(walls, None).unwrap_err());
        assert_eq!(error(&walls), "wall 1: to_lat_lon needs a nodes file with latitudes");
        assert_eq!(error(&[WallEnds::default()]), "wall 1: give either from_m or from_lat_lon");
    }
}
