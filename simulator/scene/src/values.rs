//! The values of a scene file. Each checks itself as it is read, so that an error names its line.

use std::f64::consts::TAU;

use serde::Deserialize;
use tyto_common::array::{Array, MAX_MICROPHONES, Microphone};
use tyto_common::report::{Name, check_name};

use crate::Vector;

/// The height of whatever is given none: about that of a mouth or a tripod.
pub(crate) const DEFAULT_HEIGHT_M: f64 = 1.5;
/// The longest scene: a day.
pub(crate) const MAX_DURATION_S: i32 = 86_400;

/// A number from `LOW` to `HIGH`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Within<const LOW: i32, const HIGH: i32>(pub(crate) f64);

impl<const LOW: i32, const HIGH: i32> TryFrom<f64> for Within<LOW, HIGH> {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        let fits = (f64::from(LOW)..=f64::from(HIGH)).contains(&value);
        if fits { Ok(Self(value)) } else { Err(format!("{value:?} is outside {LOW} to {HIGH}")) }
    }
}

/// A whole number from `LOW` to `HIGH`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Within<LOW, HIGH>")]
pub(crate) struct Count<const LOW: i32, const HIGH: i32>(pub(crate) u32);

impl<const LOW: i32, const HIGH: i32> TryFrom<Within<LOW, HIGH>> for Count<LOW, HIGH> {
    type Error = String;

    fn try_from(Within(value): Within<LOW, HIGH>) -> Result<Self, String> {
        if value.fract() == 0.0 { Ok(Self(value as u32)) } else { Err(format!("{value} is not a whole number")) }
    }
}

/// Two numbers from `LOW` to `HIGH`, the smaller first.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Vec<Within<LOW, HIGH>>")]
pub(crate) struct Span<const LOW: i32, const HIGH: i32>(pub(crate) [f64; 2]);

impl<const LOW: i32, const HIGH: i32> TryFrom<Vec<Within<LOW, HIGH>>> for Span<LOW, HIGH> {
    type Error = &'static str;

    fn try_from(values: Vec<Within<LOW, HIGH>>) -> Result<Self, Self::Error> {
        match values[..] {
            [Within(low), Within(high)] if low <= high => Ok(Self([low, high])),
            _ => Err("write two numbers, the smaller first"),
        }
    }
}

pub(crate) type Seconds = Within<0, MAX_DURATION_S>;
pub(crate) type Period = Span<0, MAX_DURATION_S>;
pub(crate) type Decibels = Within<-100, 250>;
pub(crate) type Share = Within<0, 1>;
pub(crate) type Degrees = Within<-360, 360>;
/// Keeps any two places within the 500 km that a nodes file allows.
pub(crate) type Metres = Within<-100_000, 100_000>;
/// A clock's offset and its step together stay within the day before zero that times allow.
pub(crate) type ClockSeconds = Within<-36_000, 36_000>;

/// `[x, y]`, where a height has no meaning.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<Metres>")]
pub(crate) struct Flat(pub(crate) Vector);

impl TryFrom<Vec<Metres>> for Flat {
    type Error = &'static str;

    fn try_from(values: Vec<Metres>) -> Result<Self, Self::Error> {
        match values[..] {
            [x, y] => Ok(Self(Vector::new(x.0, y.0, 0.0))),
            _ => Err("write two numbers: [east, north]"),
        }
    }
}

/// `[x, y, z]`, or `[x, y]` at the default height.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Vec<Metres>")]
pub(crate) struct Point(pub(crate) Vector);

impl TryFrom<Vec<Metres>> for Point {
    type Error = &'static str;

    fn try_from(values: Vec<Metres>) -> Result<Self, Self::Error> {
        match values[..] {
            [x, y] => Ok(Self(Vector::new(x.0, y.0, DEFAULT_HEIGHT_M))),
            [x, y, z] => Ok(Self(Vector::new(x.0, y.0, z.0))),
            _ => Err("a place is [east, north] or [east, north, up]"),
        }
    }
}

/// The name of a source or a label.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Text(pub(crate) Name);

impl TryFrom<String> for Text {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Tables drop the spaces around a cell.
        check_name("given", &text).map(|()| Self(text.trim().into()))
    }
}

/// A node's name, which also names its files.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Text")]
pub(crate) struct NodeName(pub(crate) Name);

impl TryFrom<Text> for NodeName {
    type Error = String;

    fn try_from(Text(name): Text) -> Result<Self, String> {
        if name.starts_with(['.', '-']) || name.contains(['/', '\\', ':', '*', '?', '"', '<', '>', '|']) {
            return Err(format!(
                "the node name '{name}' cannot name a file: start with neither . nor -, and leave out / \\ : * ? \" < > |"
            ));
        }
        Ok(Self(name))
    }
}

type Microphones = Count<2, { MAX_MICROPHONES as i32 }>;

#[derive(Deserialize)]
#[serde(tag = "shape", rename_all = "lowercase", deny_unknown_fields)]
enum Shape {
    Single {},
    Line { microphones: Microphones, spacing_m: Within<0, 3> },
    Ring { microphones: Microphones, radius_m: Within<0, 3> },
    Points { points_m: Vec<Vec<Within<-3, 3>>> },
}

/// A node's microphones.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Shape")]
pub(crate) struct Layout(pub(crate) Array);

impl TryFrom<Shape> for Layout {
    type Error = String;

    fn try_from(shape: Shape) -> Result<Self, String> {
        let positions_m: Vec<[f64; 3]> = match shape {
            Shape::Single {} => vec![[0.0; 3]],
            Shape::Line { microphones: Count(count), spacing_m } => {
                (0..count).map(|k| [(f64::from(k) - f64::from(count - 1) / 2.0) * spacing_m.0, 0.0, 0.0]).collect()
            }
            Shape::Ring { microphones: Count(count), radius_m } => (0..count)
                .map(|k| (TAU * f64::from(k) / f64::from(count)).sin_cos())
                .map(|(sin, cos)| [radius_m.0 * cos, radius_m.0 * sin, 0.0])
                .collect(),
            Shape::Points { points_m } => points_m
                .iter()
                .map(|point| match point[..] {
                    [x, y] => Ok([x.0, y.0, 0.0]),
                    [x, y, z] => Ok([x.0, y.0, z.0]),
                    _ => Err("a microphone is at [x, y] or [x, y, z]"),
                })
                .collect::<Result<_, _>>()?,
        };
        Array::new((1..).zip(positions_m).map(|(channel, position_m)| Microphone { channel, position_m })).map(Self)
    }
}

impl Default for Layout {
    /// The ring of the common six-microphone boards.
    fn default() -> Self {
        Self::try_from(Shape::Ring { microphones: Count(6), radius_m: Within(0.0463) }).expect("this ring is valid")
    }
}
