//! The scene library as its callers use it, checked against closed forms.

mod audio;
mod files;
mod observations;
mod scores;

use tyto_scene::{Scene, World};

/// The speed of sound at the default 20 °C.
const SPEED_MPS: f64 = 343.2;

fn world(text: &str) -> World {
    Scene::from_toml(text).expect("the test's scene is valid").world(1)
}
